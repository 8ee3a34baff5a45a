#ifndef OPS_CPU_DIRECT_REPAIRED_JOBS_H_
#define OPS_CPU_DIRECT_REPAIRED_JOBS_H_

#include "ops/cpu/instruction_set.h"
#include "ops/cpu/jobs.h"

namespace convxla::cpu {

// What a Job marks as flawed is computed again by one of the direct algorithm's jobs.
template <class Job, class RepairJob>
class RepairedJobs final : public Jobs<Job> {
 public:
  template <class... Options>
  RepairedJobs(const Problem& problem, const Resources& resources, Options... options)
      : Jobs<Job>(problem, resources, options...),
        repair_(problem, {resources.threads}, &ActiveKernels().f32, /*second_tile=*/false) {
    ScratchLayout scratch;
    scratch.Add(std::max(this->needs_.scratch_bytes, repair_.needs().scratch_bytes));
    flaws_at_ = scratch.Add(Flaws::Bytes(problem));
    this->needs_.scratch_bytes = scratch.bytes();
  }

  void Run(const Operands& operands, void* scratch, Device& device) const override {
    Flaws flaws(this->problem(), At(scratch, flaws_at_));
    const Call without_sequel(this->problem(), operands, scratch, device, &flaws);
    Call call = without_sequel;
    this->Begin(call);
    this->RunJobs(call);
    if (flaws.any()) {
      // A sequel cannot be applied to single pixels, so it is undone and left to the caller.
      if (operands.sequel && std::exchange(operands.sequel->applied, false))
        this->RunJobs(without_sequel);
      repair_.RunJobs(without_sequel);
    }
    this->End(call);
  }

 private:
  Jobs<RepairJob> repair_;
  int64_t flaws_at_;
};

}  // namespace convxla::cpu

#endif  // OPS_CPU_DIRECT_REPAIRED_JOBS_H_
