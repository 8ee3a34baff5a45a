#ifndef OPS_CPU_DIRECT_DIRECT_FILTER_JOB_H_
#define OPS_CPU_DIRECT_DIRECT_FILTER_JOB_H_

#include "ops/cpu/direct/filter_sums.h"
#include "ops/cpu/direct/patch.h"
#include "ops/cpu/jobs.h"

namespace convxla::cpu {

// A filter gradient as an implicit matrix product: (taps x input channels) by pixels by output
// channels.
//
// A task owns a block of the filter that fits in cache and runs over blocks of pixels. Where that
// gives too few tasks, the pixels are divided into parts too, and the parts' sums added in order.
class DirectFilterJob {
 public:
  DirectFilterJob(const Problem& problem, const Correlation& c, const Resources& resources,
                  const ProductKernels* kernels, bool second_tile);

  static constexpr bool kPreparesFilter = false, kIsTasks = false;
  const JobNeeds& needs() const { return needs_; }
  bool Run(const Call& call, const char* prepared) const;

 private:
  double Cost() const;
  // Where a block begins in the output's gradient, for one image of a pair.
  const char* Gradient(const Call& call, const PixelBlock& block, int64_t image = 0) const;
  // Gives those columns of it, with gradient_pitch_ between pixels.
  const char* FillPanel(const Call& call, const PixelBlock& block, Range columns,
                        char* buffer) const;
  void RunTask(const Call& call, int64_t task, char* local) const;

  const Correlation& c_;
  const ProductKernels& kernels_;
  int workers_;
  FilterSums sums_;
  Split channels_, panels_, panel_runs_, parts_;
  PixelBlocks blocks_;
  Patch patch_;
  int64_t gradient_pitch_;
  // Whether a block's part of the output's gradient is one stretch of memory, and is read there.
  bool gradient_is_contiguous_, gradient_in_place_;

  JobNeeds needs_;
  int64_t locals_at_, local_bytes_;
  int64_t patch_at_, gradient_at_, segments_at_;  // In a worker's part.
};

}  // namespace convxla::cpu

#endif  // OPS_CPU_DIRECT_DIRECT_FILTER_JOB_H_
