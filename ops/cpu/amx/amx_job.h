#ifndef OPS_CPU_AMX_AMX_JOB_H_
#define OPS_CPU_AMX_AMX_JOB_H_

#include "ops/cpu/direct/patch.h"
#include "ops/cpu/jobs.h"

namespace convxla::cpu {

// A correlation as an implicit matrix product on AMX.
//
// The rows of a tile must be evenly spaced. So a tile runs on from one row of the patch into the
// next, through the padding between them, and what it computes there is dropped.
//
// A task is a block of pixels and a run of filter panels, with all the input channels.
class AmxJob {
 public:
  AmxJob(const Problem& problem, const Correlation& c, const Resources& resources,
         const AmxKernels* kernels);

  static constexpr bool kPreparesFilter = true, kIsTasks = true;
  const JobNeeds& needs() const { return needs_; }
  std::string layout() const;
  void Prepare(const Call& call, char* prepared) const;
  int64_t tasks() const { return c_.groups * cut_.runs.count() * cut_.blocks.count(); }
  void RunTask(const Call& call, const char* prepared, int64_t task, int worker) const;

 private:
  // One way to make tasks.
  struct Cut {
    PixelBlocks blocks;
    Split runs;  // Of panels.
    Patch patch;
    double cost;
  };

  void ChooseSteps(const Problem& problem);
  Cut BestCut(const Problem& problem) const;
  double Cost(const Problem& problem, const Cut& cut) const;
  int64_t step_count() const { return c_.taps() * pitch_ / depth_; }
  int64_t part_bytes() const { return c_.taps() * pitch_ * kAmxBlock * 4; }  // Of a panel.
  int64_t panel_bytes() const { return kernels_.parts * part_bytes(); }
  // Fills in the product's strips and its tables of pixels.
  void DescribeRows(const PixelBlock& block, char* local, AmxProduct& product) const;
  void DescribeSum(char* local, AmxProduct& product) const;

  const Correlation& c_;
  const AmxKernels& kernels_;
  const int workers_;
  const Split panels_;
  const int64_t elements_;  // Of a pixel.
  bool can_be_in_place_;
  int64_t pitch_;   // Those elements, and zeros that make the steps come out even.
  int64_t joined_;  // Taps that are adjacent in the patch, so that a step may run across them.
  int64_t depth_;   // Of a step.
  Cut cut_;
  int64_t panels_at_once_, result_lead_;

  JobNeeds needs_;
  int64_t local_bytes_;
  int64_t patch_at_, strips_at_, targets_at_, rows_at_, steps_at_;  // In a worker's part.
};

}  // namespace convxla::cpu

#endif  // OPS_CPU_AMX_AMX_JOB_H_
