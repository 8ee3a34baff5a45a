#include "ops/cpu/parallel_for.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <vector>

namespace convxla::cpu {
namespace {

// The last task usually ends sooner than a sleeping thread would wake.
constexpr std::chrono::microseconds kSpinTime{300};

// Each worker starts on a contiguous share of its own, which keeps its memory accesses sequential,
// and then helps with the others'. A worker that starts late keeps the job alive and finds nothing.
class Job {
 public:
  Job(int64_t tasks, int workers, TaskBody body)
      : shares_(workers), remaining_(tasks), body_(body) {
    for (int i = 0; i < workers; ++i) {
      shares_[i].next = tasks * i / workers;
      shares_[i].end = tasks * (i + 1) / workers;
    }
  }

  void Work(int worker) {
    int64_t done = 0;
    for (size_t i = 0; i < shares_.size(); ++i) {
      Share& share = shares_[(worker + i) % shares_.size()];
      for (int64_t task; (task = share.next++) < share.end; ++done) body_(task, worker);
    }
    if (done > 0 && (remaining_ -= done) == 0) {
      const std::lock_guard<std::mutex> lock(mutex_);
      finished_.notify_one();
    }
  }

  void Wait() {
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    while (remaining_ > 0 && std::chrono::steady_clock::now() < deadline) continue;
    if (remaining_ == 0) return;
    std::unique_lock<std::mutex> lock(mutex_);
    finished_.wait(lock, [&] { return remaining_ == 0; });
  }

 private:
  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };
  std::vector<Share> shares_;
  std::atomic<int64_t> remaining_;
  TaskBody body_;
  std::mutex mutex_;
  std::condition_variable finished_;
};

}  // namespace

void ParallelFor(const ThreadPool& pool, int64_t tasks, int max_workers, TaskBody body) {
  const int workers =
      static_cast<int>(std::min<int64_t>(tasks, std::min(max_workers, pool.threads)));
  if (workers <= 1) {
    for (int64_t task = 0; task < tasks; ++task) body(task, 0);
    return;
  }
  const auto job = std::make_shared<Job>(tasks, workers, body);
  for (int worker = 1; worker < workers; ++worker) {
    pool.schedule([job, worker] { job->Work(worker); });
  }
  job->Work(0);
  job->Wait();
}

}  // namespace convxla::cpu
