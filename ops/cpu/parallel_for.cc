#include "ops/cpu/parallel_for.h"

#include <fenv.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <vector>

#include "ops/cpu/quota.h"
#include "ops/cpu/standby.h"

namespace convxla::cpu {
namespace {

// The last task usually ends sooner than a sleeping thread would wake.
constexpr std::chrono::microseconds kSpinTime{300};

// Each worker starts on a contiguous share of its own, which keeps its memory accesses sequential,
// and then helps with the others'. A worker that starts late keeps the loop alive and finds
// nothing.
class Loop : public SharedWork {
 public:
  Loop(int64_t tasks, int workers, TaskBody body, bool stands_by)
      : SharedWork(stands_by), shares_(workers), remaining_(tasks), body_(body) {
    fegetmode(&callers_mode_);
    for (int i = 0; i < workers; ++i) {
      shares_[i].next = tasks * i / workers;
      shares_[i].end = tasks * (i + 1) / workers;
    }
  }

  int64_t Work(int worker) override {
    // Whether subnormal numbers are flushed must not depend on which thread takes a task.
    femode_t own_mode;
    fegetmode(&own_mode);
    fesetmode(&callers_mode_);
    int64_t done = 0;
    for (size_t i = 0; i < shares_.size(); ++i) {
      Share& share = shares_[(worker + i) % shares_.size()];
      if (share.next.load(std::memory_order_relaxed) >= share.end) continue;
      for (int64_t task; (task = share.next++) < share.end; ++done) body_(task, worker);
    }
    fesetmode(&own_mode);
    return done;
  }

  void Report(int64_t done) override {
    if (done == 0 || (remaining_ -= done) > 0) return;
    const std::lock_guard<std::mutex> lock(mutex_);
    finished_.notify_one();
  }

  bool finished() const override { return remaining_ == 0; }

  void Wait(bool spins) {
    if (spins && SpinUntil([&] { return finished(); }, kSpinTime)) return;
    std::unique_lock<std::mutex> lock(mutex_);
    finished_.wait(lock, [&] { return finished(); });
  }

 private:
  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };
  std::vector<Share> shares_;
  std::atomic<int64_t> remaining_;
  TaskBody body_;
  femode_t callers_mode_;
  std::mutex mutex_;
  std::condition_variable finished_;
};

}  // namespace

void ParallelFor(const ThreadPool& pool, const void* site, int64_t tasks, int max_workers,
                 TaskBody body) {
  const int workers =
      static_cast<int>(std::min<int64_t>(tasks, std::min(max_workers, pool.threads)));
  if (workers <= 1) {
    for (int64_t task = 0; task < tasks; ++task) body(task, 0);
    return;
  }
  // Under a quota, time spent spinning is taken from the work.
  static const double quota = ReadCpuQuota();
  const bool spins = pool.threads <= quota;
  const Pace pace(reinterpret_cast<uintptr_t>(site) ^ body.kind());
  const auto loop = std::make_shared<Loop>(tasks, workers, body, spins && pace.next_comes_soon());
  for (int worker = 1; worker < workers; ++worker) Recruit(pool, loop, worker);
  loop->Report(loop->Work(0));
  loop->Wait(spins);
}

}  // namespace convxla::cpu
