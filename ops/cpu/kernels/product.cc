// Matrix product kernels for float32, float64 and int32.
#include "ops/cpu/kernels/tile.h"

HWY_BEFORE_NAMESPACE();
namespace convxla::cpu::CONVXLA_ISA {
namespace {

template <class Element>
struct PlainArithmetic {
  using T = Element;
  static constexpr bool kExtraRow = false;
  template <class V>
  static HWY_INLINE V MulAdd(V a, V b, V sum) {
    return hn::MulAdd(a, b, sum);
  }
};

template <int kRows, int kColumns>
HWY_INLINE void DotRows(const Tile& tile, int first_row) {
  const Floats d;
  Vector sums[kRows][kColumns];
  const float* a[kRows];
  CONVXLA_UNROLL for (int r = 0; r < kRows; ++r) {
    a[r] = static_cast<const float*>(tile.a[first_row + r]);
    CONVXLA_UNROLL for (int c = 0; c < kColumns; ++c) sums[r][c] = hn::Zero(d);
  }
  const float* b = static_cast<const float*>(tile.b);
  const int64_t length = tile.length, b_step = tile.b_step;
  for (int64_t s = 0; s < tile.segment_count; ++s, b += length) {
    const int64_t start = tile.segments[s];
    int64_t i = 0;
    const auto step = [&](auto partial) __attribute__((always_inline)) {
      Vector columns[kColumns];
      CONVXLA_UNROLL for (int c = 0; c < kColumns; ++c) {
        columns[c] = LoadAsFloats<partial.kValue>(d, b + c * b_step + i, length - i);
      }
      CONVXLA_UNROLL for (int r = 0; r < kRows; ++r) {
        const Vector row = LoadAsFloats<partial.kValue>(d, a[r] + start + i, length - i);
        CONVXLA_UNROLL for (int c = 0; c < kColumns; ++c) {
          sums[r][c] = hn::MulAdd(row, columns[c], sums[r][c]);
        }
      }
    };
    for (; i + kLanes <= length; i += kLanes) step(Constant<false>());
    if (i < length) step(Constant<true>());
  }
  // Reduces a row's columns together: pairwise within 128-bit blocks, then across the blocks.
  const hn::FixedTag<float, 4> quad;
  CONVXLA_UNROLL for (int r = 0; r < kRows; ++r) {
    const auto column = [&](int c) { return c < kColumns ? sums[r][c % kColumns] : hn::Zero(d); };
    const auto pair = [&](Vector x, Vector y) {
      return hn::Add(hn::InterleaveLower(d, x, y), hn::InterleaveUpper(d, x, y));
    };
    const Vector blocks = pair(pair(column(0), column(2)), pair(column(1), column(3)));
    float lanes[kLanes];
    hn::StoreU(blocks, d, lanes);
    float* stored = static_cast<float*>(tile.sums) + (first_row + r) * tile.sums_step;
    auto total = hn::LoadU(quad, lanes);
    CONVXLA_UNROLL for (int i = 4; i < kLanes; i += 4) total =
        hn::Add(total, hn::LoadU(quad, lanes + i));
    if (tile.accumulate) total = hn::Add(total, hn::LoadU(quad, stored));
    hn::StoreU(total, quad, stored);
  }
}

template <int kColumns>
void Dot(const Tile& tile) {
  constexpr int kRows = kManyRegisters || kColumns <= 2 ? kTileRows : kTileRows / 2;
  for (int row = 0; row < kTileRows; row += kRows) DotRows<kRows, kColumns>(tile, row);
}

}  // namespace

void AddProductKernels(Kernels& kernels) {
  AddTiles<PlainArithmetic<float>>(kernels.f32);
  AddTiles<PlainArithmetic<double>>(kernels.f64);
  AddTiles<PlainArithmetic<int32_t>>(kernels.i32);
  kernels.f32.gather = kernels.i32.gather = GatherFloats;
  kernels.f64.gather = GatherDoubles;
  kernels.dot[0] = Dot<1>;
  kernels.dot[1] = Dot<2>;
  kernels.dot[2] = Dot<3>;
  kernels.dot[3] = Dot<4>;
}

}  // namespace convxla::cpu::CONVXLA_ISA
HWY_AFTER_NAMESPACE();
