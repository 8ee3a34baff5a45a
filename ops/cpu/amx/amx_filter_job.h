#ifndef OPS_CPU_AMX_AMX_FILTER_JOB_H_
#define OPS_CPU_AMX_AMX_FILTER_JOB_H_

#include "ops/cpu/direct/filter_sums.h"
#include "ops/cpu/direct/patch.h"
#include "ops/cpu/jobs.h"

namespace convxla::cpu {

// A filter gradient on AMX: (taps x input channels) by pixels by output channels. A tile's rows
// must run along the sum, so what each tap sees of a block of pixels is transposed, a few tiles at
// a time.
//
// A task owns a block of the filter and a part of the pixels, as in DirectFilterJob.
class AmxFilterJob {
 public:
  AmxFilterJob(const Problem& problem, const Correlation& c, const Resources& resources,
               const AmxKernels* kernels);

  static constexpr bool kPreparesFilter = false, kIsTasks = false;
  const JobNeeds& needs() const { return needs_; }
  void Run(const Call& call, const char* prepared) const;

 private:
  // Of one tile: adjacent values of a pixel of the patch.
  struct Rows {
    int64_t tap;
    Range values;
  };

  int64_t tiles() const { return c_.taps() / joined_ * CeilDiv(joined_ * tap_values_, kAmxSide); }
  Rows RowsOf(int64_t tile) const;
  double Cost() const;
  void RunTask(const Call& call, int64_t task, char* local) const;
  // Gives the product's sum and panels.
  AmxProduct PackGradient(const Call& call, const PixelBlock& block, Range columns,
                          char* local) const;
  // Gives the product its rows, whose sums are `pitch` apart.
  void TransposeInput(const char* patch, int64_t pixels, Range channels, Range tiles, int64_t pitch,
                      char* local, AmxProduct& product) const;

  const Correlation& c_;
  const AmxKernels& kernels_;
  const Packing& patch_packing_;
  const int workers_;
  const FilterSums sums_;
  Split channels_, columns_, parts_;
  PixelBlocks blocks_;
  Patch patch_;
  int64_t tap_values_;  // A block's channels, in whole elements.
  int64_t joined_;      // Taps that are adjacent in the patch, so that a tile may run across them.
  int64_t pairs_;       // Of the largest block's pixels, in whole steps.

  JobNeeds needs_;
  int64_t locals_at_, local_bytes_;
  // In a worker's part.
  int64_t patch_at_, panels_at_, paired_at_, transposed_at_, offsets_at_, steps_at_, tables_at_;
};

}  // namespace convxla::cpu

#endif  // OPS_CPU_AMX_AMX_FILTER_JOB_H_
