// int8 products, exact in int32. Each 32-bit element holds four terms where the processor has a
// dot-product instruction, and otherwise two, widened to int16.
#ifndef OPS_CPU_KERNELS_INT8_ARITHMETIC_H_
#define OPS_CPU_KERNELS_INT8_ARITHMETIC_H_

#include "ops/cpu/kernels/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace convxla::cpu::CONVXLA_ISA {
namespace {

#if defined(__AVX512VNNI__)
#define CONVXLA_VNNI "vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw)
#elif defined(CONVXLA_AVX_VNNI) && CONVXLA_HAS_RECENT_ASSEMBLER
#define CONVXLA_VNNI "%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw)
#endif

// VNNI multiplies unsigned by signed bytes. So 128 is added to the input, and the extra row of each
// panel takes 128 times the sum of the weights off again. The baseline set does as VNNI does, so
// that any x86 processor can test that.
#if defined(CONVXLA_VNNI) || (HWY_ARCH_X86 && !defined(__AVX2__))
constexpr int kPerWord = 4, kOffset = 128;
#elif defined(__ARM_FEATURE_DOTPROD)
constexpr int kPerWord = 4, kOffset = 0;
#else
constexpr int kPerWord = 2, kOffset = 0;
#endif

#if defined(CONVXLA_VNNI) || defined(__ARM_FEATURE_DOTPROD)
constexpr bool kHasDot = true;
#else
constexpr bool kHasDot = false;
#endif

struct Int8Arithmetic {
  using T = int32_t;
  using Out = int8_t;
  static constexpr DType kOutType = DType::kI8;
  static constexpr bool kIsMain = kHasDot, kExtraRow = true;
  static HWY_INLINE WordVector MulAdd(WordVector a, WordVector b, WordVector sum) {
#if defined(CONVXLA_VNNI)
    // The intrinsic makes GCC copy every accumulator on each step.
    asm volatile(CONVXLA_VNNI);
    return sum;
#elif HWY_ARCH_X86 && !defined(__AVX2__)
    return hn::SumOfMulQuadAccumulate(Words(), hn::BitCast(hn::Repartition<uint8_t, Words>(), a),
                                      hn::BitCast(hn::Repartition<int8_t, Words>(), b), sum);
#elif defined(__ARM_FEATURE_DOTPROD)
    return WordVector(vdotq_s32(sum.raw, vreinterpretq_s8_s32(a.raw), vreinterpretq_s8_s32(b.raw)));
#else
    const hn::Repartition<int16_t, Words> pairs;
    return hn::Add(sum,
                   hn::WidenMulPairwiseAdd(Words(), hn::BitCast(pairs, a), hn::BitCast(pairs, b)));
#endif
  }
};

}  // namespace
}  // namespace convxla::cpu::CONVXLA_ISA
HWY_AFTER_NAMESPACE();

#endif  // OPS_CPU_KERNELS_INT8_ARITHMETIC_H_
