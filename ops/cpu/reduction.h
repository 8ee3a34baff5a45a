// A filter gradient sums over all pixels. That sum is taken in parts, which are added in a fixed
// order, so the result does not depend on which thread ran what.
#ifndef OPS_CPU_REDUCTION_H_
#define OPS_CPU_REDUCTION_H_

#include <algorithm>
#include <cstdint>

#include "ops/cpu/call.h"

namespace convxla::cpu {

// Enough parts to share the work evenly, given the other ways to make tasks, and to keep the
// additions into each few enough for float32 to stay accurate. Cores differ in speed, so where as
// many as `cheap_parts` cost next to nothing, each worker gets several tasks.
inline int64_t ReductionParts(int64_t additions, int64_t other_tasks, int workers,
                              int64_t cheap_parts) {
  constexpr int64_t kMaxAdditions = 4096, kTasksPerWorker = 8;
  // The fewest parts, and multiples of them, that leave the workers nearly even.
  int64_t for_balance = 1;
  while (Imbalance(other_tasks * for_balance, workers) > 1.15) ++for_balance;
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

// Adds `parts` arrays of `count` floats, a multiple of 16, that follow one another to the first.
inline void AddParts(const Call& call, float* sums, int64_t parts, int64_t count, int workers) {
  if (parts == 1) return;
  // Enough to be worth waking a thread for, and little enough to stay in the first-level cache.
  constexpr int64_t kFloatsPerTask = 32 << 10, kLongestPiece = 2048;
  const Split pieces =
      Split::Even(count, std::clamp<int64_t>(kFloatsPerTask / parts, 64, kLongestPiece), 16);
  const int64_t worthwhile = std::clamp<int64_t>(parts * count / kFloatsPerTask, 1, workers);
  call.ParallelFor(pieces.count(), worthwhile, [&](int64_t i, int) {
    float* const total = sums + pieces[i].begin;
    for (int64_t part = 1; part < parts; ++part) AddTo(total, total + part * count, pieces[i].size);
  });
}

}  // namespace convxla::cpu

#endif  // OPS_CPU_REDUCTION_H_
