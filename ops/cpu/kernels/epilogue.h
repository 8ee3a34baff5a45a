// The output step of every algorithm, on vectors that are still in registers.
#ifndef OPS_CPU_KERNELS_EPILOGUE_H_
#define OPS_CPU_KERNELS_EPILOGUE_H_

#include "ops/cpu/kernels/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace convxla::cpu::CONVXLA_ISA {
namespace {

// Finishes and stores kRows pixels of kVectors vectors; pixel r starts at offset_of(r) + channel.
// Each option is tested once for the whole block. With kPartial a vector has `count` lanes.
// Activations compare and select, which keeps NaN.
template <class Out, class Side, bool kPartial, int kRows, int kVectors, class OffsetOf>
HWY_INLINE void FinishBlock(Vector (&values)[kRows][kVectors], const OutputStage& stage,
                            OffsetOf offset_of, int64_t channel, int64_t count = 0) {
  const Floats d;
  const auto each = [&](auto step) __attribute__((always_inline)) {
    CONVXLA_UNROLL for (int r = 0; r < kRows; ++r) {
      CONVXLA_UNROLL for (int v = 0; v < kVectors; ++v) step(values[r][v], r, v);
    }
  };
  const auto load = [&](const auto* from, int v) __attribute__((always_inline)) {
    return LoadAsFloats<kPartial>(d, from + channel + v * kLanes, count);
  };
  if (!stage.plain) {
    const Vector scale = hn::Set(d, stage.scale), zero = hn::Zero(d);
    const auto add = [&](const float* terms) __attribute__((always_inline)) {
      if (terms) each([&](Vector& x, int, int v) { x = hn::Add(x, load(terms, v)); });
    };
    add(stage.offset);
    if (const float* scales = stage.channel_scale) {
      each([&](Vector& x, int, int v) { x = hn::Mul(x, hn::Mul(scale, load(scales, v))); });
    } else if (stage.scale != 1) {
      each([&](Vector& x, int, int) { x = hn::Mul(x, scale); });
    }
    add(stage.early_bias);
    if (const Side* side = static_cast<const Side*>(stage.side_input)) {
      const Vector weight = hn::Set(d, stage.side_scale);
      each([&](Vector& x, int r, int v) {
        x = hn::Add(x, hn::Mul(weight, load(side + offset_of(r), v)));
      });
    }
    add(stage.bias);
    if (stage.activation == Activation::kRelu || stage.activation == Activation::kRelu6) {
      each([&](Vector& x, int, int) { x = hn::IfThenZeroElse(hn::Lt(x, zero), x); });
    }
    if (stage.activation == Activation::kRelu6) {
      const Vector six = hn::Set(d, 6.f);
      each([&](Vector& x, int, int) { x = hn::IfThenElse(hn::Gt(x, six), six, x); });
    } else if (stage.activation == Activation::kLeakyRelu) {
      const Vector slope = hn::Set(d, stage.slope);
      each([&](Vector& x, int, int) { x = hn::IfThenElse(hn::Lt(x, zero), hn::Mul(x, slope), x); });
    } else if (stage.curve) {
      float spilled[kRows * kVectors * kLanes];
      each([&](Vector& x, int r, int v) {
        hn::StoreU(x, d, spilled + (r * kVectors + v) * kLanes);
      });
      const Stream stream = {spilled};
      stage.curve(spilled, &stream, kRows * kVectors * kLanes);
      each([&](Vector& x, int r, int v) {
        x = hn::LoadU(d, spilled + (r * kVectors + v) * kLanes);
      });
    }
  }
  if constexpr (hwy::IsSame<Out, int8_t>()) {
    each([&](Vector& x, int, int) {
      x = hn::Clamp(hn::IfThenZeroElse(hn::IsNaN(x), x), hn::Set(d, -128.f), hn::Set(d, 127.f));
      x = stage.truncate ? hn::Trunc(x) : hn::Round(x);
    });
  }
  Out* const out = static_cast<Out*>(stage.data) + channel;
  Out* rows[kRows];
  CONVXLA_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = out + offset_of(r);
  each([&](Vector& x, int r, int v) { StoreFloatsAs<kPartial>(x, rows[r] + v * kLanes, count); });
}

}  // namespace
}  // namespace convxla::cpu::CONVXLA_ISA
HWY_AFTER_NAMESPACE();

#endif  // OPS_CPU_KERNELS_EPILOGUE_H_
