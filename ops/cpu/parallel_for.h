#ifndef OPS_CPU_PARALLEL_FOR_H_
#define OPS_CPU_PARALLEL_FOR_H_

#include <cstdint>
#include <functional>

#include "ops/core/thread_pool.h"

namespace convxla::cpu {

// Calls body(task, worker) once for each task, with worker < max_workers, and never on two threads
// at once with the same worker. The calling thread works too and waits only for tasks that another
// has started, so this can't deadlock. `body` must not throw.
void ParallelFor(const ThreadPool& pool, int64_t tasks, int max_workers,
                 const std::function<void(int64_t task, int worker)>& body);

}  // namespace convxla::cpu

#endif  // OPS_CPU_PARALLEL_FOR_H_
