// A thread pool, as a caller of the engine has.
#ifndef TESTS_NATIVE_POOL_H_
#define TESTS_NATIVE_POOL_H_

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "ops/core/thread_pool.h"

namespace convxla {

class Pool {
 public:
  explicit Pool(int threads) {
    for (int i = 0; i < threads; ++i) threads_.emplace_back([this] { Serve(); });
  }
  ~Pool() {
    for (size_t i = 0; i < threads_.size(); ++i) Schedule(nullptr);
    for (std::thread& thread : threads_) thread.join();
  }
  ThreadPool Handle() {
    return {static_cast<int>(threads_.size()), [this](auto task) { Schedule(std::move(task)); },
            this};
  }
  bool Has(std::thread::id id) const {
    return std::any_of(threads_.begin(), threads_.end(),
                       [&](auto& own) { return own.get_id() == id; });
  }

 private:
  void Schedule(std::function<void()> task) {
    const std::lock_guard<std::mutex> lock(mutex_);
    tasks_.push_back(std::move(task));
    ready_.notify_one();
  }
  void Serve() {
    while (true) {
      std::unique_lock<std::mutex> lock(mutex_);
      ready_.wait(lock, [&] { return !tasks_.empty(); });
      const std::function<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      if (!task) return;
      task();
    }
  }

  std::mutex mutex_;
  std::condition_variable ready_;
  std::deque<std::function<void()>> tasks_;
  std::vector<std::thread> threads_;
};

}  // namespace convxla

#endif  // TESTS_NATIVE_POOL_H_
