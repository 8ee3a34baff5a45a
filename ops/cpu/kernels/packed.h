// Gathering for products that keep narrow channels as they are, several in a 32-bit element.
#ifndef OPS_CPU_KERNELS_PACKED_H_
#define OPS_CPU_KERNELS_PACKED_H_

#include "ops/cpu/kernels/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace convxla::cpu::CONVXLA_ISA {
namespace {

// A row's last element is filled up with zeros.
template <class T>
void GatherPacked(const Gather& gather) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kWidth = hn::MaxLanes(d), kPerElement = 4 / sizeof(T);
  const int64_t stride = gather.column_stride, row_stride = gather.row_stride;
  const int64_t pitch = gather.pitch * kPerElement;
  const bool gapless = stride == 1 && row_stride == gather.columns && pitch == gather.columns;
  const int64_t columns = gapless ? gather.rows * gather.columns : gather.columns;
  const int64_t filled = (columns + kPerElement - 1) / kPerElement * kPerElement;
  const T* from = static_cast<const T*>(gather.from);
  T* to = static_cast<T*>(gather.to);
  int64_t rows = gapless ? 1 : gather.rows;
  if constexpr (sizeof(T) == 2 && kLanes == 16) {
    // An image's few channels are spread out for many pixels at once.
    if (stride == 1 && row_stride == columns && pitch == filled && 2 * pitch <= kWidth &&
        !gapless) {
      const int64_t at_once = kWidth / pitch;
      T lanes[kWidth] = {};
      for (int r = 0; r < at_once; ++r) {
        for (int c = 0; c < pitch; ++c)
          lanes[r * pitch + c] = c < columns ? r * columns + c : kWidth - 1;
      }
      const auto order = hn::SetTableIndices(d, lanes);
      for (; rows >= at_once; rows -= at_once, from += at_once * columns, to += at_once * pitch)
        hn::StoreN(hn::TableLookupLanes(hn::LoadN(d, from, at_once * columns), order), d, to,
                   at_once * pitch);
    }
  }
  for (int64_t r = rows; r > 0; --r, from += row_stride, to += pitch) {
    int64_t c = 0;
    if (stride != 1) {
      for (; c < filled; ++c) to[c] = c < columns ? from[c * stride] : 0;
      continue;
    }
    for (; c + kWidth <= columns; c += kWidth) hn::StoreU(hn::LoadU(d, from + c), d, to + c);
    if (c < columns) hn::StoreN(hn::LoadN(d, from + c, columns - c), d, to + c, filled - c);
  }
}

}  // namespace
}  // namespace convxla::cpu::CONVXLA_ISA
HWY_AFTER_NAMESPACE();

#endif  // OPS_CPU_KERNELS_PACKED_H_
