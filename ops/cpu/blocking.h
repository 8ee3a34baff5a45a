// What the algorithms share when they cut work into blocks.
#ifndef OPS_CPU_BLOCKING_H_
#define OPS_CPU_BLOCKING_H_

#include <algorithm>
#include <cstdint>

#include "ops/core/arithmetic.h"
#include "ops/cpu/instruction_set.h"

namespace convxla::cpu {

struct Range {
  int64_t begin, size;
  int64_t end() const { return begin + size; }
};

// Of the output. A plane is one depth of one image.
struct PixelBlock {
  Range planes, rows, columns;
  int64_t pixels() const { return planes.size * rows.size * columns.size; }
};

// `total` items in blocks of `block`; the last may be short.
struct Split {
  int64_t total = 0, block = 1;

  // As few blocks as possible of at most about `limit`, equal and a multiple of `unit`.
  static Split Even(int64_t total, int64_t limit, int64_t unit = 1) {
    return {total, EvenBlock(CeilDiv(total, unit), limit / unit) * unit};
  }
  // At most `count` blocks.
  static Split Into(int64_t total, int64_t count, int64_t unit = 1) {
    return {total, RoundUp(CeilDiv(total, std::max<int64_t>(count, 1)), unit)};
  }
  int64_t count() const { return CeilDiv(total, block); }
  Range operator[](int64_t i) const { return {i * block, std::min(block, total - i * block)}; }
};

// Cost models count vector operations. Processors do about 64 bytes of them in a cycle, or two
// narrower vectors.
inline double CyclesPerVector(const ProductKernels& kernels) {
  return kernels.lanes * kernels.element_bytes >= 64 ? 1 : 0.5;
}

// How much longer equal tasks take for not coming out even among the workers.
inline double Imbalance(int64_t tasks, int workers) { return 1. * RoundUp(tasks, workers) / tasks; }

// The cycles of work that reads a filter too large for a core's cache. In a model, it comes from
// memory in every call, and only part of that time hides behind the products.
inline double WithFilterFromMemory(double cycles, double filter_bytes) {
  constexpr double kCyclesPerByte = 0.2, kExposedShare = 0.35;
  const double fetching = ProcessorBalance().memory * kCyclesPerByte * filter_bytes;
  return std::max(cycles, fetching) + kExposedShare * std::min(cycles, fetching);
}

// The least odd number of cache lines that holds `floats`. Rows that far apart use every set of a
// cache, where a power of two would use few.
constexpr int64_t SpreadPitch(int64_t floats) { return (CeilDiv(floats, 16) | 1) * 16; }

// to[i] = first + i * step, for offsets or addresses. A short sum takes about as long as its
// entries in such a table would one by one.
inline void FillEvenly(void* to, int64_t count, int64_t first, int64_t step) {
  using Pair = int64_t __attribute__((vector_size(16), aligned(8), may_alias));
  Pair* const pairs = static_cast<Pair*>(to);
  Pair pair = {first, first + step};
#pragma GCC unroll 4
  for (int64_t i = 0; i < count >> 1; ++i, pair += 2 * step) pairs[i] = pair;
  if (count > 0 && (count & 1)) __builtin_memcpy(pairs + (count >> 1), &pair, sizeof first);
}

// Lays buffers out one after another.
class ScratchLayout {
 public:
  // The offset of a buffer whose size in bytes is the product of the factors. A size too large for
  // any machine saturates, and so fails the scratch limit.
  template <class... Factors>
  int64_t Add(Factors... factors) {
    const int64_t offset = bytes_;
    const double total = bytes_ + (static_cast<double>(factors) * ...);
    bytes_ = RoundUp(static_cast<int64_t>(std::min(total, 0x1p52)), 64);
    return offset;
  }
  int64_t bytes() const { return bytes_; }

  // The size of a single buffer.
  template <class... Factors>
  static int64_t Of(Factors... factors) {
    ScratchLayout layout;
    layout.Add(factors...);
    return layout.bytes();
  }

 private:
  int64_t bytes_ = 0;
};

template <class T = char>
T* At(void* base, int64_t byte_offset) {
  return reinterpret_cast<T*>(static_cast<char*>(base) + byte_offset);
}

}  // namespace convxla::cpu

#endif  // OPS_CPU_BLOCKING_H_
