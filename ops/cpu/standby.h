// Waking a pool's thread can take as long as a small layer. So a thread that has helped with one
// loop stands by for a moment, where the next is likely to come by then, and is handed it directly.
#ifndef OPS_CPU_STANDBY_H_
#define OPS_CPU_STANDBY_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <thread>

#include "ops/core/thread_pool.h"

namespace convxla::cpu {

// What several workers do together.
class SharedWork {
 public:
  explicit SharedWork(bool stands_by) : stands_by_(stands_by) {}
  virtual ~SharedWork() = default;

  // Takes tasks until there are none, and gives their number, which is then to be reported.
  virtual int64_t Work(int worker) = 0;
  virtual void Report(int64_t done) = 0;
  virtual bool finished() const = 0;
  // Whether its helpers should wait for more afterwards.
  bool stands_by() const { return stands_by_; }

 private:
  bool stands_by_;
};

// Has the pool's thread that stands by as that worker join in, or else any of its threads.
void Recruit(const ThreadPool& pool, const std::shared_ptr<SharedWork>& work, int worker);

// Lives as long as a parallel loop, and learns for its site how soon the next loop begins. A thread
// that stands by is lost to the pool, so none should where another op's work comes in between.
class Pace {
 public:
  explicit Pace(uintptr_t site);
  Pace(const Pace&) = delete;
  ~Pace();

  bool next_comes_soon() const;

 private:
  uint32_t slot_;
};

// Gives the core to any other thread that wants it meanwhile. Returns whether the condition came
// true.
template <class Condition>
bool SpinUntil(Condition condition, std::chrono::microseconds limit) {
  const auto deadline = std::chrono::steady_clock::now() + limit;
  while (!condition()) {
    if (std::chrono::steady_clock::now() >= deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

}  // namespace convxla::cpu

#endif  // OPS_CPU_STANDBY_H_
