#ifndef OPS_CORE_THREAD_POOL_H_
#define OPS_CORE_THREAD_POOL_H_

#include <functional>

namespace convxla {

// The caller's pool. The caller may be one of its threads, and the pool may be too busy ever to
// start what is scheduled.
struct ThreadPool {
  int threads = 1;
  std::function<void(std::function<void()>)> schedule;
};

}  // namespace convxla

#endif  // OPS_CORE_THREAD_POOL_H_
