#ifndef OPS_CORE_ARITHMETIC_H_
#define OPS_CORE_ARITHMETIC_H_

#include <cstdint>

namespace convxla {

// Integer division that rounds down or up for either sign of `a`; `b` is positive.
constexpr int64_t FloorDiv(int64_t a, int64_t b) { return a / b - (a % b < 0); }
constexpr int64_t CeilDiv(int64_t a, int64_t b) { return a / b + (a % b > 0); }
constexpr int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }

// The size of the blocks when `total` is cut into as few equal ones of at most `limit` as possible.
constexpr int64_t EvenBlock(int64_t total, int64_t limit) {
  return CeilDiv(total, CeilDiv(total, limit < 1 ? 1 : limit));
}

}  // namespace convxla

#endif  // OPS_CORE_ARITHMETIC_H_
