#include "ops/cpu/winograd/masks.h"

#include <algorithm>
#include <limits>

namespace convxla::cpu {
namespace {

// Of either sign, as a negative weight times zero is -0.
template <class Bits>
bool AreZeros(const Bits* values, int64_t count) {
  constexpr Bits kMagnitude = std::numeric_limits<Bits>::max() >> 1;
  // Blocks of a constant size are what the compiler vectorises.
  constexpr int64_t kBlock = 64 / sizeof(Bits);
  for (; count >= kBlock; count -= kBlock, values += kBlock) {
    Bits any = 0;
    for (int i = 0; i < kBlock; ++i) any |= values[i];
    if (any & kMagnitude) return false;
  }
  return std::none_of(values, values + count, [](Bits value) { return value & kMagnitude; });
}

}  // namespace

bool IsMasked(const Problem& problem, const void* filter) {
  const int64_t count = problem.group_in_channels() * problem.out_channels;
  for (int64_t tap = 0; tap < problem.taps(); ++tap) {
    if (SizeOf(problem.type) == 2
            ? AreZeros(static_cast<const uint16_t*>(filter) + tap * count, count)
            : AreZeros(static_cast<const uint32_t*>(filter) + tap * count, count))
      return true;
  }
  return false;
}

}  // namespace convxla::cpu
