#ifndef OPS_CORE_DTYPE_H_
#define OPS_CORE_DTYPE_H_

#include <cstdint>

namespace convxla {

enum class DType { kF32, kF64, kF16, kBF16, kI32, kI8 };

constexpr int64_t SizeOf(DType type) {
  constexpr int64_t kSizes[] = {4, 8, 2, 2, 4, 1};
  return kSizes[static_cast<int>(type)];
}
constexpr bool IsInteger(DType type) { return type == DType::kI32 || type == DType::kI8; }

// One element at a time, for references and fallbacks. A double holds every type exactly.
double LoadElement(const void* data, DType type, int64_t index);
// Rounds to nearest even. Integers saturate, and NaN becomes 0.
void StoreElement(void* data, DType type, int64_t index, double value);

}  // namespace convxla

#endif  // OPS_CORE_DTYPE_H_
