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
  Follows follows = Follows::kNothing;
};

// How many of the workers a job's Prepare() has work for.
inline int WorkersToPrepare(const JobNeeds& needs, int workers) {
  constexpr int64_t kBytesPerWorker = 32 << 10;
  return std::clamp<int64_t>(needs.prepared_bytes / kBytesPerWorker, 1, workers);
}

// What the output step passes over: the result, and any side input.
inline int64_t StreamedBytes(const Problem& problem) {
  return problem.result().bytes() * (problem.epilogue.side_input ? 2 : 1);
}

// All of a correlation that the layout of its prepared filter may depend on.
std::string FilterView(const Problem& problem, const Correlation& c);

// Runs the correlations of a problem. A Job has
//
//   Job(problem, correlation, resources, options...)  with the threads that there is work for
//   const JobNeeds& needs() const
//
// and, if Job::kPreparesFilter,
//
//   void Prepare(call, prepared) const
//   std::string layout() const            what else than FilterView() decides the prepared bytes
//
// A filter that is not kept is prepared in scratch. If Job::kIsTasks, it has
//
//   int64_t tasks() const                 independent ones, in the order of the result's memory
//   void RunTask(call, prepared, task, worker) const
//
// and the tasks of all jobs are interleaved, since the phases of an input gradient read the same
// memory and write to the same pages. Otherwise the jobs take turns in the same scratch, by
//
//   void Run(call, prepared) const
template <class Job>
class Jobs : public Executable {
 public:
  template <class... Options>
  Jobs(const Problem& problem, Resources resources, Options... options)
      : problem_(problem),
        correlations_(Correlations(problem)),
        workers_(Workers(problem, resources)),
        kept_(resources.kept_filter) {
    resources.threads = workers_;
    jobs_.reserve(correlations_.size());
    ScratchLayout kept, all_jobs;
    for (const Correlation& c : correlations_) {
      const JobNeeds& job = jobs_.emplace_back(problem_, c, resources, options...).needs();
      if (!Job::kIsTasks) all_jobs = {};
      places_.push_back(
          {all_jobs.Add(job.scratch_bytes), (kept_ ? kept : all_jobs).Add(job.prepared_bytes)});
      needs_.cost += job.cost + (kept_ ? 0 : job.prepare_cost);
      needs_.scratch_bytes = std::max(needs_.scratch_bytes, all_jobs.bytes());
    }
    needs_.kept_bytes = kept.bytes();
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
      for (size_t i = 0; i < jobs_.size(); ++i)
        jobs_[i].Prepare(call, At(kept, places_[i].prepared));
    }
  }

  void Run(const Operands& operands, void* scratch, Device& device) const override {
    Call call(problem_, operands, scratch, device);
    Begin(call);
    RunJobs(call);
    End(call);
  }

  // Computes the pixels that the correlations reach.
  void RunJobs(const Call& call) const {
    const auto prepared = [&](size_t i) -> char* {
      if (jobs_[i].needs().prepared_bytes == 0) return nullptr;
      return At(kept_ ? const_cast<void*>(call.kept_filter()) : call.scratch(),
                places_[i].prepared);
    };
    int64_t most_tasks = 0;
    for (size_t i = 0; i < jobs_.size(); ++i) {
      if constexpr (Job::kPreparesFilter) {
        if (!kept_ && prepared(i)) jobs_[i].Prepare(call, prepared(i));
      }
      if constexpr (Job::kIsTasks) {
        most_tasks = std::max(most_tasks, jobs_[i].tasks());
      } else {
        jobs_[i].Run(call, prepared(i));
      }
    }
    if constexpr (Job::kIsTasks) {
      call.ParallelFor(most_tasks * jobs_.size(), workers_, [&](int64_t index, int worker) {
        if (jobs_.size() == 1) return jobs_[0].RunTask(call, prepared(0), index, worker);
        // A job with fewer tasks sits out some turns, evenly.
        const size_t i = index % jobs_.size();
        const int64_t turn = index / jobs_.size(), tasks = jobs_[i].tasks();
        const int64_t task = turn * tasks / most_tasks;
        if ((turn + 1) * tasks / most_tasks > task)
          jobs_[i].RunTask(call.WithScratchAt(places_[i].scratch), prepared(i), task, worker);
      });
    }
  }

 protected:
  const Problem& problem() const { return problem_; }
  void Begin(Call& call) const {
    if (problem_.is_forward()) call.OfferSequel(jobs_[0].needs().follows);
    call.ZeroUnreached(correlations_);
  }
  void End(const Call& call) const { call.RepairPadding(correlations_); }

 private:
  struct Place {
    int64_t scratch;
    int64_t prepared;  // In the kept filter, or in scratch.
  };

  const Problem problem_;
  const std::vector<Correlation> correlations_;
  const int workers_;
  const bool kept_;
  std::vector<Job> jobs_;
  std::vector<Place> places_;
};

}  // namespace convxla::cpu

#endif  // OPS_CPU_JOBS_H_
