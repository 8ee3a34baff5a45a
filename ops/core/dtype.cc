#include "ops/core/dtype.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

namespace convxla {
namespace {

template <class To, class From>
To BitCast(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

float HalfToFloat(uint32_t half) {
  const uint32_t magnitude = (half & 0x7fff) << 13;
  // Multiplying corrects the exponent's bias and normalises subnormals. It goes through double
  // because framework threads flush subnormal floats to zero.
  const float value = (half & 0x7c00) == 0x7c00 ? BitCast<float>(magnitude | 0x7f800000)
                      : (half & 0x7c00) == 0    ? static_cast<float>((half & 0x3ff) * 0x1p-24)
                                                : BitCast<float>(magnitude) * 0x1p112f;
  return half & 0x8000 ? -value : value;
}

uint16_t FloatToHalf(float value) {
  const uint32_t sign = BitCast<uint32_t>(value) >> 16 & 0x8000;
  const float magnitude = std::fabs(value);
  if (std::isnan(value)) return sign | 0x7e00;
  if (magnitude >= 65520.f) return sign | 0x7c00;
  if (magnitude < 0x1p-14f) return sign | static_cast<uint32_t>(std::rint(magnitude * 0x1p24f));
  const uint32_t bits = BitCast<uint32_t>(magnitude) - (112u << 23);
  return sign | (bits + 0xfff + (bits >> 13 & 1)) >> 13;
}

uint16_t FloatToBfloat(float value) {
  const uint32_t bits = BitCast<uint32_t>(value);
  return std::isnan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

template <class T>
T Saturate(double value) {
  using Limits = std::numeric_limits<T>;
  if (std::isnan(value)) return 0;
  return static_cast<T>(std::clamp<double>(std::rint(value), Limits::min(), Limits::max()));
}

}  // namespace

double LoadElement(const void* data, DType type, int64_t index) {
  switch (type) {
    case DType::kF32:
      return static_cast<const float*>(data)[index];
    case DType::kF64:
      return static_cast<const double*>(data)[index];
    case DType::kF16:
      return HalfToFloat(static_cast<const uint16_t*>(data)[index]);
    case DType::kBF16:
      return BitCast<float>(uint32_t{static_cast<const uint16_t*>(data)[index]} << 16);
    case DType::kI32:
      return static_cast<const int32_t*>(data)[index];
    case DType::kI8:
      break;
  }
  return static_cast<const int8_t*>(data)[index];
}

void StoreElement(void* data, DType type, int64_t index, double value) {
  switch (type) {
    case DType::kF32:
      static_cast<float*>(data)[index] = static_cast<float>(value);
      break;
    case DType::kF64:
      static_cast<double*>(data)[index] = value;
      break;
    case DType::kF16:
      static_cast<uint16_t*>(data)[index] = FloatToHalf(static_cast<float>(value));
      break;
    case DType::kBF16:
      static_cast<uint16_t*>(data)[index] = FloatToBfloat(static_cast<float>(value));
      break;
    case DType::kI32:
      static_cast<int32_t*>(data)[index] = Saturate<int32_t>(value);
      break;
    case DType::kI8:
      static_cast<int8_t*>(data)[index] = Saturate<int8_t>(value);
      break;
  }
}

}  // namespace convxla
