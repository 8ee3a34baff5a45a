// Matrix product kernels for float32, float64 and int32.
#include "ops/cpu/kernels/tile.h"

HWY_BEFORE_NAMESPACE();
namespace convxla::cpu::CONVXLA_ISA {
namespace {

template <class Element>
struct PlainArithmetic {
  using T = Element;
  using Out = hwy::If<kIsFloat<T>, float, void>;
  static constexpr DType kOutType = DType::kF32;
  static constexpr bool kIsMain = kIsFloat<T>, kExtraRow = false;
  template <class V>
  static HWY_INLINE V MulAdd(V a, V b, V sum) {
#if defined(__FMA__)
    // Left to itself, GCC reorders an unrolled tile until it runs out of registers.
    if constexpr (kIsFloat<T>) {
      asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
      return sum;
    }
#endif
    return hn::MulAdd(a, b, sum);
  }
};

template <int kRows, int kColumns>
HWY_INLINE void DotRows(const Product& product, int64_t first_row) {
  const Floats d;
  Vector sums[kRows][kColumns];
  const float* a[kRows];
  CONVXLA_UNROLL for (int r = 0; r < kRows; ++r) {
    a[r] = reinterpret_cast<const float*>(product.a + product.row_offsets[first_row + r]);
    CONVXLA_UNROLL for (int c = 0; c < kColumns; ++c) sums[r][c] = hn::Zero(d);
  }
  const float* b = reinterpret_cast<const float*>(product.b);
  const int64_t length = product.length, b_step = product.b_step;
  for (int64_t s = 0; s < product.segment_count; ++s, b += length) {
    const int64_t start = product.segments[s];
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
    float* stored = reinterpret_cast<float*>(product.sums) + (first_row + r) * product.sums_step;
    auto total = hn::LoadU(quad, lanes);
    CONVXLA_UNROLL for (int i = 4; i < kLanes; i += 4) total =
        hn::Add(total, hn::LoadU(quad, lanes + i));
    if (product.accumulate) total = hn::Add(total, hn::LoadU(quad, stored));
    hn::StoreU(total, quad, stored);
  }
}

template <int kColumns>
void Dot(const Product& product) {
  constexpr int kRows = kManyRegisters || kColumns <= 2 ? kDotRows : kDotRows / 2;
  for (int64_t row = 0; row < product.tiles * kDotRows; row += kRows)
    DotRows<kRows, kColumns>(product, row);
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
