#ifndef OPS_CPU_WINOGRAD_WINOGRAD_FILTER_JOB_H_
#define OPS_CPU_WINOGRAD_WINOGRAD_FILTER_JOB_H_

#include "ops/cpu/prefetcher.h"
#include "ops/cpu/winograd/winograd_frame.h"

namespace convxla::cpu {

// A filter gradient as one matrix product for each point, input channels by tiles by output
// channels, with a single inverse transform at the end.
//
// With many tiles, each task streams its part of them through its cache into sums of its own. With
// few, all tiles are transformed once, and each task finishes one block of the filter.
class WinogradFilterJob final : public WinogradFrame {
 public:
  WinogradFilterJob(const Problem& problem, const Correlation& c, const Resources& resources,
                    int points, WinogradSchedule schedule);

  static constexpr bool kPreparesFilter = false, kIsTasks = false;
  void Run(const Call& call, const char* prepared) const;

 private:
  double Cost() const;
  // Transformed tiles are [block of channels][point][slot][channel], with the blocks of the input
  // before those of the output's gradient. Sums are [input channel][point][output channel], for one
  // block of each.
  void TransformTile(const Call& call, int64_t group, int64_t tile, float* slot,
                     float* temporary) const;
  void Multiply(const float* transformed, int64_t slots, int64_t pair, Range rows, float* sums,
                bool accumulate, Prefetcher& ahead) const;
  // Each task has a pair of blocks and some rows. sums_of(pair, rows, worker) gives their sums.
  template <class SumsOf>
  void Store(const Call& call, int64_t group, SumsOf sums_of) const;
  void RunManyTiles(const Call& call, int64_t group) const;
  void RunFewTiles(const Call& call, int64_t group) const;
  int64_t pairs() const { return in_blocks_.count() * out_blocks_.count(); }

  Split in_blocks_, out_blocks_, tile_blocks_, parts_;
  Split rows_;  // Of a block of input channels, where a pair of blocks is too much for one task.
  int64_t pitch_, point_step_, sums_row_step_, sums_floats_;
};

}  // namespace convxla::cpu

#endif  // OPS_CPU_WINOGRAD_WINOGRAD_FILTER_JOB_H_
