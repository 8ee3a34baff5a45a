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
  for (int64_t r = 0; r < rows; ++r, sums += sums_step) {
    const auto offset_of = [offset = to.offsets[r]](int) { return offset; };
    int64_t c = 0;
    const auto finish = [&](auto vectors, auto partial) __attribute__((always_inline)) {
      constexpr int kVectors = vectors.kValue;
      constexpr bool kPartial = partial.kValue;
      Vector values[1][kVectors];
      CONVXLA_UNROLL for (int v = 0; v < kVectors; ++v) {
        values[0][v] = LoadAsFloats<kPartial>(d, sums + c + v * kLanes, channels - c);
      }
      FinishBlock<Out, Side, kPartial>(values, stage, offset_of, channel + c, channels - c);
      c += kVectors * kLanes;
    };
    while (c + kTileVectors * kLanes <= channels)
      finish(Constant<kTileVectors>(), Constant<false>());
    while (c + kLanes <= channels) finish(Constant<1>(), Constant<false>());
    if (c < channels) finish(Constant<1>(), Constant<true>());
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
