#ifndef OPS_CPU_JOBS_H_
#define OPS_CPU_JOBS_H_

#include <algorithm>
#include <string>
#include <vector>

#include "ops/core/error.h"
#include "ops/cpu/call.h"

namespace convxla::cpu {

// What a job may ask for. A job solves one correlation.
struct JobNeeds {
  double cost = 0;  // Without preparing the filter.
  int64_t scratch_bytes = 0;
  // If not 0, it runs on a filter that its Prepare() has laid out, at that cost.
  int64_t prepared_bytes = 0;
  double prepare_cost = 0;
};

// All of a correlation that the layout of its prepared filter may depend on.
std::string FilterView(const Problem& problem, const Correlation& c);

// Runs the correlations of a problem one after another in the same scratch. A Job has
//
//   Job(problem, correlation, resources, options...)  with the threads that it has work for
//   const JobNeeds& needs() const
//   bool Run(call, prepared) const                    false to give up on the whole problem
//
// and, if Job::kPreparesFilter,
//
//   void Prepare(call, prepared) const
//   std::string layout() const                        what else than FilterView() decides the bytes
//
// A filter that is not kept is prepared in scratch, before each job.
template <class Job>
class Jobs : public Executable {
 public:
  template <class... Options>
  Jobs(const Problem& problem, Resources resources, Options... options)
      : problem_(problem), correlations_(Correlations(problem)), kept_(resources.kept_filter) {
    resources.threads = Workers(problem, resources);
    jobs_.reserve(correlations_.size());
    for (const Correlation& c : correlations_) {
      const JobNeeds& job = jobs_.emplace_back(problem_, c, resources, options...).needs();
      prepared_at_.push_back(kept_ ? needs_.kept_bytes : job.scratch_bytes);
      needs_.cost += job.cost + (kept_ ? 0 : job.prepare_cost);
      needs_.kept_bytes += kept_ ? job.prepared_bytes : 0;
      needs_.scratch_bytes =
          std::max(needs_.scratch_bytes, job.scratch_bytes + (kept_ ? 0 : job.prepared_bytes));
    }
  }
  Jobs(const Jobs&) = delete;

  std::string KeptFormat() const override {
    std::string format;
    if constexpr (Job::kPreparesFilter) {
      for (size_t i = 0; i < jobs_.size(); ++i)
        format += FilterView(problem_, correlations_[i]) + jobs_[i].layout();
    }
    return format;
  }

  void Prepare(const void* filter, void* kept, Device& device) const override {
    const Operands operands{nullptr, const_cast<void*>(filter)};
    const Call call(problem_, operands, nullptr, device);
    if constexpr (Job::kPreparesFilter) {
      for (size_t i = 0; i < jobs_.size(); ++i) jobs_[i].Prepare(call, At(kept, prepared_at_[i]));
    }
  }

  void Run(const Operands& operands, void* scratch, Device& device) const override {
    TryRun(operands, scratch, device);
  }

 protected:
  // False if a job gave up.
  bool TryRun(const Operands& operands, void* scratch, Device& device) const {
    const Call call(problem_, operands, scratch, device);
    call.ZeroUnreached(correlations_);
    for (size_t i = 0; i < jobs_.size(); ++i) {
      char* prepared = nullptr;
      if constexpr (Job::kPreparesFilter) {
        if (jobs_[i].needs().prepared_bytes > 0) {
          prepared = At(kept_ ? const_cast<void*>(operands.kept_filter) : scratch, prepared_at_[i]);
          if (!kept_) jobs_[i].Prepare(call, prepared);
        }
      }
      if (!jobs_[i].Run(call, prepared)) return false;
    }
    call.RepairPadding(correlations_);
    return true;
  }

 private:
  const Problem problem_;
  const std::vector<Correlation> correlations_;
  const bool kept_;
  std::vector<Job> jobs_;
  std::vector<int64_t> prepared_at_;  // In the kept filter, or in scratch.
};

}  // namespace convxla::cpu

#endif  // OPS_CPU_JOBS_H_
