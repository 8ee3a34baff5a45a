// Packing: strided copies that convert to the type computed in.
#include "ops/cpu/kernels/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace convxla::cpu::CONVXLA_ISA {
namespace {

// A vector whose 128-bit block i comes from from[i * stride].
template <class D, class T>
HWY_INLINE hn::Vec<D> LoadBlocks(D d, const T* from, int64_t stride) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return LoadAsFloats<false>(d, from);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, LoadBlocks(half, from + hn::MaxLanes(half) / 4 * stride, stride),
                       LoadBlocks(half, from, stride));
  }
}

// Writes four rows of kLanes columns, from memory in which the rows are adjacent.
template <class T>
HWY_INLINE void TransposeBlock(const T* from, int64_t column_stride, float* to, int64_t pitch) {
  const Floats d;
  Vector v[4];
  CONVXLA_UNROLL for (int i = 0; i < 4; ++i) {
    v[i] = LoadBlocks(d, from + i * column_stride, 4 * column_stride);
  }
  const Vector even_low = hn::InterleaveLower(d, v[0], v[2]);
  const Vector odd_low = hn::InterleaveLower(d, v[1], v[3]);
  const Vector even_high = hn::InterleaveUpper(d, v[0], v[2]);
  const Vector odd_high = hn::InterleaveUpper(d, v[1], v[3]);
  hn::StoreU(hn::InterleaveLower(d, even_low, odd_low), d, to);
  hn::StoreU(hn::InterleaveUpper(d, even_low, odd_low), d, to + pitch);
  hn::StoreU(hn::InterleaveLower(d, even_high, odd_high), d, to + 2 * pitch);
  hn::StoreU(hn::InterleaveUpper(d, even_high, odd_high), d, to + 3 * pitch);
}

template <class T>
void GatherStrided(const Gather& gather) {
  const T* const from = static_cast<const T*>(gather.from);
  float* const to = static_cast<float*>(gather.to);
  const int64_t stride = gather.column_stride, pitch = gather.pitch;
  const int64_t block_rows = gather.row_stride == 1 ? gather.rows / 4 * 4 : 0;
  const int64_t block_columns = gather.columns / kLanes * kLanes;
  for (int64_t c = 0; c < block_columns; c += kLanes) {
    for (int64_t r = 0; r < block_rows; r += 4) {
      TransposeBlock(from + r + c * stride, stride, to + r * pitch + c, pitch);
    }
  }
  const hn::CappedTag<float, 1> one;
  for (int64_t r = 0; r < gather.rows; ++r) {
    int64_t c = r < block_rows ? block_columns : 0;
    for (; c < gather.columns; ++c) {
      const T* element = from + r * gather.row_stride + c * stride;
      hn::StoreU(LoadAsFloats<false>(one, element), one, to + r * pitch + c);
    }
    for (; c < gather.padded_columns; ++c) hn::StoreU(hn::Zero(one), one, to + r * pitch + c);
  }
}

template <class T>
void GatherContiguous(Gather gather) {
  const Floats d;
  if (gather.row_stride == gather.columns && gather.pitch == gather.columns) {
    gather.padded_columns = gather.columns *= gather.rows;
    gather.rows = 1;
  }
  const T* from = static_cast<const T*>(gather.from);
  float* to = static_cast<float*>(gather.to);
  for (int64_t r = 0; r < gather.rows; ++r, from += gather.row_stride, to += gather.pitch) {
    int64_t c = 0;
    for (; c + kLanes <= gather.columns; c += kLanes) {
      hn::StoreU(LoadAsFloats<false>(d, from + c), d, to + c);
    }
    for (; c < gather.padded_columns; c += kLanes) {
      const int64_t count = gather.columns - c;
      const Vector rest = count > 0 ? LoadAsFloats<true>(d, from + c, count) : hn::Zero(d);
      hn::StoreN(rest, d, to + c, gather.padded_columns - c);
    }
  }
}

// Each row is one value, repeated.
template <class T>
void GatherRepeated(const Gather& gather) {
  const Floats d;
  const hn::CappedTag<float, 1> one;
  const int64_t columns = gather.columns;
  const T* from = static_cast<const T*>(gather.from);
  float* to = static_cast<float*>(gather.to);
  for (int64_t r = 0; r < gather.rows; ++r, from += gather.row_stride, to += gather.pitch) {
    const Vector value = hn::Set(d, hn::GetLane(LoadAsFloats<false>(one, from)));
    for (int64_t c = 0; c < columns - kLanes; c += kLanes) hn::StoreU(value, d, to + c);
    hn::StoreU(value, d, to + columns - kLanes);
  }
}

template <class T>
void GatherAs(const Gather& gather) {
  const bool unpadded = gather.padded_columns == gather.columns;
  // A masked load and store take longer than moving a few elements.
  const bool short_rows = unpadded && gather.columns <= 3 && gather.row_stride == 0;
  if (gather.column_stride == 1 && !short_rows) return GatherContiguous<T>(gather);
  if (gather.column_stride == 0 && unpadded && gather.columns >= kLanes)
    return GatherRepeated<T>(gather);
  GatherStrided<T>(gather);
}

}  // namespace

// int32 takes the float32 path, which only moves bits.
void GatherFloats(const Gather& gather) {
  if (gather.type == DType::kI8) return GatherAs<int8_t>(gather);
  WithFloatType(gather.type, [&](auto stored) { GatherAs<decltype(stored)>(gather); });
}

void GatherDoubles(const Gather& gather) {
  for (int64_t r = 0; r < gather.rows; ++r) {
    const double* from = static_cast<const double*>(gather.from) + r * gather.row_stride;
    double* to = static_cast<double*>(gather.to) + r * gather.pitch;
    for (int64_t c = 0; c < gather.columns; ++c) to[c] = from[c * gather.column_stride];
    for (int64_t c = gather.columns; c < gather.padded_columns; ++c) to[c] = 0;
  }
}

}  // namespace convxla::cpu::CONVXLA_ISA
HWY_AFTER_NAMESPACE();
