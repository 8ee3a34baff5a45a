// A filter gradient sums over all pixels. That sum is taken in parts, which are added in a fixed
// order, so the result does not depend on which thread ran what.
#ifndef OPS_CPU_REDUCTION_H_
#define OPS_CPU_REDUCTION_H_

#include <algorithm>
#include <cstdint>
#include <numeric>

#include "ops/core/arithmetic.h"

namespace convxla::cpu {

// Enough parts to share the work evenly, given the other ways to make tasks, and to keep the
// additions into each few enough for float32 to stay accurate. Cores differ in speed, so where as
// many as `cheap_parts` cost next to nothing, each worker gets several tasks.
inline int64_t ReductionParts(int64_t additions, int64_t other_tasks, int workers,
                              int64_t cheap_parts) {
  constexpr int64_t kMaxAdditions = 4096, kTasksPerWorker = 8;
  const int64_t for_balance =
      other_tasks >= 4 * workers ? 1 : workers / std::gcd<int64_t>(other_tasks, workers);
  const int64_t for_stealing =
      workers > 1 ? std::min(cheap_parts, kTasksPerWorker * workers / other_tasks) : 1;
  return RoundUp(std::max(CeilDiv(additions, kMaxAdditions), for_stealing), for_balance);
}

// `count` elements are a multiple of 16 bytes, the size of block that the compiler vectorises.
template <class T>
void AddTo(T* __restrict total, const T* __restrict part, int64_t count) {
  constexpr int kBlock = 16 / sizeof(T);
  for (int64_t i = 0; i < count; i += kBlock) {
    for (int j = 0; j < kBlock; ++j) total[i + j] += part[i + j];
  }
}

}  // namespace convxla::cpu

#endif  // OPS_CPU_REDUCTION_H_
