#ifndef OPS_CPU_DIRECT_DIRECT_JOB_H_
#define OPS_CPU_DIRECT_DIRECT_JOB_H_

#include <optional>

#include "ops/cpu/direct/patch.h"
#include "ops/cpu/jobs.h"
#include "ops/cpu/prefetcher.h"

namespace convxla::cpu {

// A correlation as an implicit matrix product: pixels by (taps x input channels) by output
// channels.
//
// A task is a block of pixels and a run of filter panels. For each block of input channels it
// copies the patch, unless that can be read in place, and sweeps register tiles over it.
class DirectJob {
 public:
  DirectJob(const Problem& problem, const Correlation& c, const Resources& resources,
            const ProductKernels* kernels, bool second_tile);

  static constexpr bool kPreparesFilter = true, kIsTasks = true;
  const JobNeeds& needs() const { return needs_; }
  std::string layout() const;
  void Prepare(const Call& call, char* prepared) const;
  int64_t tasks() const { return c_.groups * panel_runs_.count() * blocks_.count(); }
  void RunTask(const Call& call, const char* prepared, int64_t task, int worker) const;

 private:
  int64_t Elements(int64_t channels) const {
    return CeilDiv(channels, kernels_.channels_per_element);
  }
  void ChooseTasks(const Problem& problem, const Resources& resources);
  double Cost() const;
  void PackPanel(const Call& call, int64_t group, Range channels, Range columns, char* to) const;
  int64_t PanelOffset(int64_t group, int64_t panel, int64_t channel_block) const;
  const Patch& PatchFor(const PixelBlock& block) const {
    return inner_patch_ && !Patch::ReadsPadding(c_, block) ? *inner_patch_ : patch_;
  }
  // Gives the number of pixels in them: with `flaws`, only those.
  int64_t FillTables(const Patch& patch, const PixelBlock& block, const Flaws* flaws,
                     int64_t* sources, int64_t* targets) const;
  void DescribeSum(const Patch& patch, int64_t depth, int64_t* segments, Product& product) const;
  // One block of channels of a task. Unless product.prefetch is given, it fetches its own input.
  void Sweep(const Call& call, const Patch& patch, Product product, int64_t pixels, Range columns,
             bool last, Prefetcher& ahead) const;

  const Correlation& c_;
  const ProductKernels& kernels_;
  int workers_;
  bool narrow_;  // So few output channels that lanes run along the sum instead.
  Split channels_, panels_, panel_runs_;
  PixelBlocks blocks_;
  Patch patch_;
  std::optional<Patch> inner_patch_;  // In place, for the blocks that touch no padding.
  int64_t panel_bytes_;
  // Whether the filter is packed once for all tasks. When few blocks of pixels use it and it is not
  // kept, each task packs its own part instead, which then never leaves the cache.
  bool shared_filter_;
  int64_t sums_step_, table_entries_, result_lead_;

  JobNeeds needs_;
  int64_t local_bytes_;
  int64_t patch_at_, sums_at_, panels_at_, tables_at_;  // In a worker's part.
};

}  // namespace convxla::cpu

#endif  // OPS_CPU_DIRECT_DIRECT_JOB_H_
