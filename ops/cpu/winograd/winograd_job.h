#ifndef OPS_CPU_WINOGRAD_WINOGRAD_JOB_H_
#define OPS_CPU_WINOGRAD_WINOGRAD_JOB_H_

#include "ops/cpu/prefetcher.h"
#include "ops/cpu/winograd/winograd_groups.h"

namespace convxla::cpu {

// A correlation as one matrix product for each point: tiles by input channels by output channels.
//
// With many tiles, the filter is transformed once, and a task takes a few tiles from the input to
// the output within its cache. With few tiles and a large filter, the transformed filter (up to
// four times the size) would be written to memory and read back to be used only a few times. So the
// tiles are transformed once, and a task transforms the piece of the filter that it is about to
// use.
class WinogradJob final : public WinogradGroups {
 public:
  WinogradJob(const Problem& problem, const Correlation& c, int workers, int points,
              WinogradSchedule schedule);

  double cost() const;

 private:
  using Points = WinogradTiles::Points;

  void TransformInputs(const Call& call, int64_t group, Range tiles, float* to,
                       float* temporary) const;
  void Multiply(const float* inputs, int64_t tiles, Range stacked, Points filter, int64_t columns,
                float* sums, Prefetcher& ahead) const;
  bool StoreOutputs(const Call& call, int64_t group, Range tiles, Range columns, float* sums,
                    float* temporary) const;
  bool RunManyTiles(const Call& call, int64_t group) const override;
  bool RunFewTiles(const Call& call, int64_t group) const override;

  Split panels_, tile_blocks_, depth_blocks_;
  // Inputs are [tile][point][channel], sums [tile][point][panel's channel], and a panel of the
  // filter [point][channel][panel's channel]. All in floats.
  int64_t input_point_step_, input_tile_step_, sums_tile_step_, filter_point_step_;
  int64_t sums_at_;  // In a worker's part.
};

}  // namespace convxla::cpu

#endif  // OPS_CPU_WINOGRAD_WINOGRAD_JOB_H_
