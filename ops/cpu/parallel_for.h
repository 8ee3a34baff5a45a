#ifndef OPS_CPU_PARALLEL_FOR_H_
#define OPS_CPU_PARALLEL_FOR_H_

#include <cstdint>

#include "ops/core/thread_pool.h"

namespace convxla::cpu {

// A reference to a function of (task, worker). Unlike std::function it allocates nothing.
class TaskBody {
 public:
  template <class Function>
  TaskBody(const Function& function)
      : function_(&function), call_([](const void* callee, int64_t task, int worker) {
          (*static_cast<const Function*>(callee))(task, worker);
        }) {}
  void operator()(int64_t task, int worker) const { call_(function_, task, worker); }
  // The same for every function of one type.
  uintptr_t kind() const { return reinterpret_cast<uintptr_t>(call_); }

 private:
  const void* function_;
  void (*call_)(const void*, int64_t, int);
};

// Calls body(task, worker) once for each task, with worker < max_workers, and never on two threads
// at once with the same worker. The calling thread works too and waits only for tasks that another
// has started, so this can't deadlock. All work in its floating-point mode. `body` must not throw.
//
// `site` is any address that is the same each time that a program comes to this point.
void ParallelFor(const ThreadPool& pool, const void* site, int64_t tasks, int max_workers,
                 TaskBody body);

}  // namespace convxla::cpu

#endif  // OPS_CPU_PARALLEL_FOR_H_
