// How large values are, by which Winograd's results are judged.
#include "ops/cpu/kernels/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace convxla::cpu::CONVXLA_ISA {
namespace {

// Without their signs, floats are ordered as their bits are, with NaN above infinity.
using Bits = hn::RebindToSigned<Floats>;

// `of_row` gives the greatest bits that each lane has in a row.
template <class OfRow>
HWY_INLINE Magnitudes OverRows(const float* from, const int64_t* row_offsets, int64_t rows,
                               OfRow of_row) {
  const Bits bits;
  auto most = hn::Zero(bits), least = hn::Set(bits, hwy::LimitsMax<int32_t>());
  for (int64_t r = 0; r < rows; ++r) {
    const auto row = of_row(from + row_offsets[r]);
    most = hn::Max(most, row);
    least = hn::Min(least, row);
  }
  return {hwy::BitCastScalar<float>(hn::ReduceMax(bits, most)),
          hwy::BitCastScalar<float>(hn::ReduceMax(bits, least))};
}

}  // namespace

Magnitudes MagnitudesOf(const float* from, const int64_t* row_offsets, int64_t rows,
                        int64_t channels) {
  const Floats d;
  const auto magnitude = [](Vector x) { return hn::BitCast(Bits(), hn::Abs(x)); };
  const auto with = [&](auto vectors) {
    return OverRows(from, row_offsets, rows, [&](const float* row) {
      auto most = magnitude(hn::LoadU(d, row));
      CONVXLA_UNROLL for (int v = 1; v < decltype(vectors)::kValue; ++v) {
        most = hn::Max(most, magnitude(hn::LoadU(d, row + v * kLanes)));
      }
      return most;
    });
  };
  // The widths of whole panels, unrolled.
  if (channels == 4 * kLanes) return with(Constant<4>());
  if (channels == 3 * kLanes) return with(Constant<3>());
  if (channels == 2 * kLanes) return with(Constant<2>());
  if (channels == kLanes) return with(Constant<1>());
  const int64_t whole = (channels - 1) / kLanes * kLanes;
  return OverRows(from, row_offsets, rows, [&](const float* row) {
    auto most = magnitude(hn::LoadN(d, row + whole, channels - whole));
    for (int64_t c = 0; c < whole; c += kLanes)
      most = hn::Max(most, magnitude(hn::LoadU(d, row + c)));
    return most;
  });
}

}  // namespace convxla::cpu::CONVXLA_ISA
HWY_AFTER_NAMESPACE();
