// The output step for sums that are in memory.
#include "ops/cpu/kernels/epilogue.h"

HWY_BEFORE_NAMESPACE();
namespace convxla::cpu::CONVXLA_ISA {
namespace {

template <class Out, class Side>
void StoreRowsAs(const float* sums, int64_t sums_step, int64_t rows, const Destination& to) {
  const Floats d;
  const OutputStage stage = *to.stage;
  const int64_t channel = to.channel, channels = to.channels;
  const auto finish = [&](auto height, auto vectors, int64_t r,
                          int64_t c) __attribute__((always_inline)) {
    constexpr int kRows = height.kValue, kVectors = vectors.kValue;
    const int64_t count = HWY_MIN(channels - c - (kVectors - 1) * kLanes, kLanes);
    Vector values[kRows][kVectors];
    CONVXLA_UNROLL for (int i = 0; i < kRows; ++i) {
      const float* const from = sums + (r + i) * sums_step + c;
      CONVXLA_UNROLL for (int v = 0; v < kVectors; ++v) {
        values[i][v] = v == kVectors - 1 && count < kLanes
                           ? LoadAsFloats<true>(d, from + v * kLanes, count)
                           : LoadAsFloats<false>(d, from + v * kLanes);
      }
    }
    const auto offset_of = [offsets = to.offsets + r](int i) { return offsets[i]; };
    FinishBlock<Out, Side, true>(values, stage, offset_of, channel + c, count);
  };
  // The options are tested once for two vectors of a group of rows, or for a wide piece of a row.
  constexpr int kGroup = kRegisters / 4, kWide = kTileVectors * kLanes;
  int64_t r = 0;
  for (; r + kGroup <= rows; r += kGroup) {
    int64_t c = 0;
    for (; c + kLanes < channels; c += 2 * kLanes) finish(Constant<kGroup>(), Constant<2>(), r, c);
    if (c < channels) finish(Constant<kGroup>(), Constant<1>(), r, c);
  }
  for (; r < rows; ++r) {
    int64_t c = 0;
    for (; c + kWide - kLanes < channels; c += kWide)
      finish(Constant<1>(), Constant<kTileVectors>(), r, c);
    for (; c < channels; c += kLanes) finish(Constant<1>(), Constant<1>(), r, c);
  }
}

}  // namespace

void StoreRows(const float* sums, int64_t sums_step, int64_t rows, const Destination& to) {
  const bool int8_side = to.stage->side_input && to.stage->side_type == DType::kI8;
  if (to.stage->type == DType::kI8) {
    return (int8_side ? StoreRowsAs<int8_t, int8_t> : StoreRowsAs<int8_t, float>)(sums, sums_step,
                                                                                  rows, to);
  }
  if (int8_side) return StoreRowsAs<float, int8_t>(sums, sums_step, rows, to);
  WithFloatType(to.stage->type, [&](auto out) {
    StoreRowsAs<decltype(out), decltype(out)>(sums, sums_step, rows, to);
  });
}

}  // namespace convxla::cpu::CONVXLA_ISA
HWY_AFTER_NAMESPACE();
