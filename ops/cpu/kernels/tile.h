// The register tile of the matrix products, for any element type.
#ifndef OPS_CPU_KERNELS_TILE_H_
#define OPS_CPU_KERNELS_TILE_H_

#include "ops/cpu/kernels/epilogue.h"

HWY_BEFORE_NAMESPACE();
namespace convxla::cpu::CONVXLA_ISA {
namespace {

// Arithmetic has the element type T, kExtraRow, and MulAdd(a, b, sum).
template <class Arithmetic, int kRows, int kVectors>
void MultiplyTile(const Tile& tile) {
  using T = typename Arithmetic::T;
  const hn::ScalableTag<T> d;
  using V = hn::Vec<decltype(d)>;
  constexpr int kWidth = hn::MaxLanes(d);
  V sums[kRows][kVectors];
  const auto each = [&](auto step) __attribute__((always_inline)) {
    CONVXLA_UNROLL for (int r = 0; r < kRows; ++r) {
      CONVXLA_UNROLL for (int v = 0; v < kVectors; ++v) step(sums[r][v], r, v);
    }
  };
  each([&](V& sum, int, int) { sum = hn::Zero(d); });

  const T* b = static_cast<const T*>(tile.b);
  const int64_t a_step = tile.a_step, b_step = tile.b_step;
  if constexpr (Arithmetic::kExtraRow) {
    each([&](V& sum, int, int v) { sum = hn::LoadU(d, b + v * kWidth); });
    b += b_step;
  }
  const T* a[kRows];
  CONVXLA_UNROLL for (int r = 0; r < kRows; ++r) a[r] = static_cast<const T*>(tile.a[r]);
  uintptr_t ahead = reinterpret_cast<uintptr_t>(tile.prefetch ? tile.prefetch : tile.a[0]);
  const int64_t ahead_step = tile.prefetch ? tile.prefetch_step : 0;
  // What the end of this tile touches has the whole loop to arrive in.
  const Destination* const to = tile.destination;
  const auto request = [&](const void* data, DType type) __attribute__((always_inline)) {
    if (type != DType::kF32) return;
    each([&](V&, int r, int v) {
      if (v * kWidth % 16 == 0)
        __builtin_prefetch(static_cast<const float*>(data) + to->offsets[r] + to->channel +
                           v * kWidth);
    });
  };
  if (to) request(to->stage->data, to->stage->type);
  if (to && to->stage->side_input) request(to->stage->side_input, to->stage->side_type);
  T* const stored = static_cast<T*>(tile.sums);
  if (tile.accumulate)
    each([&](V&, int r, int v) { __builtin_prefetch(stored + r * tile.sums_step + v * kWidth); });
  const int64_t* segment = tile.segments;
  do {
    int64_t at = *segment;
    const int64_t end = at + tile.length * a_step;
    do {
      V columns[kVectors];
      CONVXLA_UNROLL for (int v = 0; v < kVectors; ++v) columns[v] = hn::LoadU(d, b + v * kWidth);
      __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
      CONVXLA_UNROLL for (int r = 0; r < kRows; ++r) {
        const V factor = hn::Set(d, a[r][at]);
        CONVXLA_UNROLL for (int v = 0; v < kVectors; ++v) {
          sums[r][v] = Arithmetic::MulAdd(factor, columns[v], sums[r][v]);
        }
      }
      ahead += ahead_step;
      b += b_step;
      at += a_step;
    } while (at != end);
  } while (++segment != tile.segments + tile.segment_count);

  // Adding the earlier sums last, not first, keeps long reductions accurate.
  const int64_t step = tile.sums_step;
  if (tile.accumulate) {
    each([&](V& sum, int r, int v) {
      sum = hn::Add(sum, hn::LoadU(d, stored + r * step + v * kWidth));
    });
  }
  if constexpr (kIsFloat<T>) {
    if (to && to->stage->type == DType::kF32 && to->channels == kVectors * kWidth) {
      const auto offset_of = [offsets = to->offsets](int r) { return offsets[r]; };
      return FinishBlock<float, float, false>(sums, *to->stage, offset_of, to->channel);
    }
  } else if constexpr (Arithmetic::kExtraRow) {
    if (to) each([&](V& sum, int, int) { sum = hn::BitCast(d, hn::ConvertTo(Floats(), sum)); });
  }
  each([&](V& sum, int r, int v) { hn::StoreU(sum, d, stored + r * step + v * kWidth); });
  if (to) to->stage->store(static_cast<const float*>(tile.sums), step, kRows, *to);
}

template <class Arithmetic, int kRows = kTileRows, int kVectors = kTileVectors>
void AddTiles(ProductKernels& kernels) {
  kernels.tile[kRows - 1][kVectors - 1] = MultiplyTile<Arithmetic, kRows, kVectors>;
  if constexpr (kVectors > 1) {
    AddTiles<Arithmetic, kRows, kVectors - 1>(kernels);
  } else if constexpr (kRows > 1) {
    AddTiles<Arithmetic, kRows - 1>(kernels);
  } else {
    kernels.element_bytes = sizeof(typename Arithmetic::T);
    kernels.lanes = kLanes * sizeof(float) / kernels.element_bytes;
    kernels.tile_vectors = kTileVectors;
    kernels.channels_per_element = 1;
  }
}

}  // namespace
}  // namespace convxla::cpu::CONVXLA_ISA
HWY_AFTER_NAMESPACE();

#endif  // OPS_CPU_KERNELS_TILE_H_
