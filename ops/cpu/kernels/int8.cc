// int8 products, exact in int32. Each 32-bit element holds four channels where the processor has a
// dot-product instruction, and otherwise two channels widened to int16.
#include "ops/cpu/kernels/tile.h"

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

void GatherInt8(const Gather& gather) {
  using Channel = hwy::If<kPerWord == 4, int8_t, int16_t>;
  const hn::ScalableTag<Channel> d;
  const hn::Rebind<int8_t, decltype(d)> stored;
  constexpr int64_t kWidth = hn::MaxLanes(d);
  const auto convert = [](auto tag, auto raw) __attribute__((always_inline)) {
    if constexpr (sizeof(hn::TFromD<decltype(tag)>) == 1) {
      return hn::Xor(raw, hn::Set(tag, static_cast<int8_t>(kOffset)));
    } else {
      return hn::PromoteTo(tag, raw);
    }
  };
  const int64_t stride = gather.column_stride, pitch = gather.pitch * kPerWord;
  const bool gapless =
      stride == 1 && gather.row_stride == gather.columns && pitch == gather.columns;
  const int64_t rows = gapless ? 1 : gather.rows;
  const int64_t columns = gapless ? gather.rows * gather.columns : gather.columns;
  for (int64_t r = 0; r < rows; ++r) {
    const int8_t* const from = static_cast<const int8_t*>(gather.from) + r * gather.row_stride;
    Channel* const to = static_cast<Channel*>(gather.to) + r * pitch;
    int64_t c = 0;
    if (stride == 1) {
      for (; c + kWidth <= columns; c += kWidth)
        hn::StoreU(convert(d, hn::LoadU(stored, from + c)), d, to + c);
      if (c < columns)
        hn::StoreN(convert(d, hn::LoadN(stored, from + c, columns - c)), d, to + c, columns - c);
      c = columns;
    }
    for (; c < columns; ++c) to[c] = static_cast<Channel>(from[c * stride] + kOffset);
    for (; c % kPerWord; ++c) to[c] = 0;
  }
}

void PackInt8(const Gather& gather, void* extra_row) {
  const Words d;
  const hn::RebindToUnsigned<Words> bits;
  constexpr int kBits = 32 / kPerWord;
  int32_t* const correction = static_cast<int32_t*>(extra_row);
  for (int64_t r = 0; r < gather.rows; r += kPerWord) {
    int32_t* const to = static_cast<int32_t*>(gather.to) + r / kPerWord * gather.pitch;
    for (int64_t c = 0; c < gather.padded_columns; c += kLanes) {
      auto word = hn::Zero(bits);
      WordVector total = hn::Zero(d);
      for (int i = 0; i < kPerWord && r + i < gather.rows && c < gather.columns; ++i) {
        const int8_t* from = static_cast<const int8_t*>(gather.from) + (r + i) * gather.row_stride;
        const WordVector weights =
            hn::PromoteTo(d, hn::LoadN(hn::Rebind<int8_t, Words>(), from + c, gather.columns - c));
        const auto field = hn::And(hn::BitCast(bits, weights), hn::Set(bits, (1u << kBits) - 1));
        word = hn::Or(word, hn::ShiftLeftSame(field, i * kBits));
        total = hn::Add(total, weights);
      }
      hn::StoreU(hn::BitCast(d, word), d, to + c);
      if (kOffset) {
        hn::StoreU(hn::Sub(hn::LoadU(d, correction + c), hn::ShiftLeft<7>(total)), d,
                   correction + c);
      }
    }
  }
}

}  // namespace

void AddInt8Kernels(Kernels& kernels) {
  kernels.i8 = {};
  AddTiles<Int8Arithmetic>(kernels.i8);
  kernels.i8.channels_per_element = kPerWord;
  kernels.i8.input_offset = kOffset;
  kernels.i8.has_dot_instruction = kHasDot;
  kernels.i8.gather = GatherInt8;
  kernels.i8.pack = PackInt8;
  kernels.i8.extra_rows = 1;
}

}  // namespace convxla::cpu::CONVXLA_ISA
HWY_AFTER_NAMESPACE();
