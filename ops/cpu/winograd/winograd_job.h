#ifndef OPS_CPU_WINOGRAD_WINOGRAD_JOB_H_
#define OPS_CPU_WINOGRAD_WINOGRAD_JOB_H_

#include "ops/cpu/prefetcher.h"
#include "ops/cpu/winograd/winograd_frame.h"

namespace convxla::cpu {

// A correlation as one matrix product for each point: tiles by input channels by output channels.
//
// With many tiles, the filter is transformed once, and a task takes a few tiles from the input to
// the output within its cache. With few tiles and a large filter, the tiles are transformed once
// and a task takes a panel of the filter, which is so read only once. Unless it is kept, the task
// transforms the piece that it is about to use, since the whole (up to four times the size) would
// be written to memory and read back to be used only a few times.
class WinogradJob final : public WinogradFrame {
 public:
  WinogradJob(const Problem& problem, const Correlation& c, const Resources& resources, int points,
              WinogradSchedule schedule);

  static constexpr bool kPreparesFilter = true, kIsTasks = false;
  std::string layout() const;
  void Prepare(const Call& call, char* prepared) const;
  void Run(const Call& call, const char* prepared) const;

 private:
  using Points = WinogradTiles::Points;

  double Cost(bool prepared) const;
  int64_t PanelOffset(int64_t group, int64_t panel) const {
    return (group * panels_.count() + panel) * tiles_.points() * filter_point_step_;
  }
  void TransformInputs(const Call& call, int64_t group, Range tiles, float* to,
                       float* temporary) const;
  // Over the `blocks` of the depth, which `filter` starts with.
  void Multiply(const float* inputs, int64_t tiles, Range blocks, const float* filter,
                int64_t columns, float* sums, Prefetcher& ahead) const;
  void StoreOutputs(const Call& call, int64_t group, Range tiles, Range columns, float* sums,
                    float* temporary) const;
  void RunManyTiles(const Call& call, const float* filter) const;
  void RunFewTiles(const Call& call, const float* filter, int64_t group) const;

  Split panels_, panel_runs_, tile_blocks_, depth_blocks_;
  // Inputs are [tile][point][channel], sums [tile][point][panel's channel], and a panel of the
  // filter [point][channel][panel's channel]. All in floats.
  int64_t input_point_step_, input_tile_step_, sums_tile_step_, filter_point_step_;
  static constexpr int64_t kRowsAtOnce = kRowsOfAllTiles;
  int64_t row_offsets_[kRowsAtOnce +
                       kMaxTileRows];  // From one tile's inputs to the next ones', in bytes.
  int64_t sums_at_;                    // In a worker's part.
};

}  // namespace convxla::cpu

#endif  // OPS_CPU_WINOGRAD_WINOGRAD_JOB_H_
