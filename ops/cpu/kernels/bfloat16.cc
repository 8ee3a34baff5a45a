// bfloat16 products, summed in float32. Each 32-bit element holds two terms of the sum. Without a
// dot-product instruction this is slower than widening first, and serves to test the rest.
#include "ops/cpu/kernels/packed.h"
#include "ops/cpu/kernels/tile.h"

HWY_BEFORE_NAMESPACE();
namespace convxla::cpu::CONVXLA_ISA {
namespace {

// Highway has these instructions only with later compilers, and in targets that ask for more.
#if defined(CONVXLA_AVX512_BF16) && CONVXLA_HAS_RECENT_ASSEMBLER
#define CONVXLA_DOT "vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw)
#elif defined(CONVXLA_NEON_BF16) && CONVXLA_HAS_RECENT_ASSEMBLER
#define CONVXLA_DOT \
  ".arch_extension bf16\n bfdot %0.4s, %1.8h, %2.8h" : "+w"(sum.raw) : "w"(a.raw), "w"(b.raw)
#endif

#if defined(CONVXLA_DOT)
constexpr bool kHasDot = true;
#else
constexpr bool kHasDot = false;
#endif

struct PairArithmetic {
  using T = float;
  using Out = hwy::bfloat16_t;
  static constexpr DType kOutType = DType::kBF16;
  static constexpr bool kIsMain = kHasDot, kExtraRow = false;
  static HWY_INLINE Vector MulAdd(Vector a, Vector b, Vector sum) {
#if defined(CONVXLA_DOT)
    asm volatile(CONVXLA_DOT);
    return sum;
#else
    const hn::Repartition<hwy::bfloat16_t, Floats> pairs;
    Vector other = hn::Zero(Floats());
    sum = hn::ReorderWidenMulAccumulate(Floats(), hn::BitCast(pairs, a), hn::BitCast(pairs, b), sum,
                                        other);
    return HWY_NATIVE_DOT_BF16 ? sum : hn::RearrangeToOddPlusEven(sum, other);
#endif
  }
};

// Writes `padded` elements, of which the first `count` pair `first` with `second`, or with 0 if
// that is null.
void Interleave(const uint16_t* first, const uint16_t* second, int64_t stride, int64_t count,
                int64_t padded, uint32_t* to) {
  const hn::RebindToUnsigned<Floats> d;
  const hn::Rebind<uint16_t, Floats> halves;
  int64_t c = 0;
  const auto pair = [&](auto low, auto high) __attribute__((always_inline)) {
    return hn::Or(hn::PromoteTo(d, low), hn::ShiftLeft<16>(hn::PromoteTo(d, high)));
  };
  if (stride == 1 && second) {
    for (; c + kLanes <= count; c += kLanes)
      hn::StoreU(pair(hn::LoadU(halves, first + c), hn::LoadU(halves, second + c)), d, to + c);
    for (; c < padded; c += kLanes) {
      const int64_t at = HWY_MIN(c, count), rest = count - at;
      hn::StoreN(pair(hn::LoadN(halves, first + at, rest), hn::LoadN(halves, second + at, rest)), d,
                 to + c, padded - c);
    }
  }
  for (; c < padded; ++c) {
    const uint32_t word =
        c < count ? first[c * stride] | (second ? uint32_t{second[c * stride]} << 16 : 0) : 0;
    __builtin_memcpy(to + c, &word, sizeof word);
  }
}

const uint16_t* Row(const Gather& gather, int64_t row) {
  return static_cast<const uint16_t*>(gather.from) + row * gather.row_stride;
}

// Adjacent rows share an element.
void PackRows(const Gather& gather, void*) {
  for (int64_t r = 0; r < gather.rows; r += 2) {
    Interleave(Row(gather, r), r + 1 < gather.rows ? Row(gather, r + 1) : nullptr,
               gather.column_stride, gather.columns, gather.padded_columns,
               static_cast<uint32_t*>(gather.to) + r / 2 * gather.pitch);
  }
}

// A value and its partner do.
void GatherPartners(const Gather& gather) {
  for (int64_t r = 0; r < gather.rows; ++r) {
    Interleave(Row(gather, r), Row(gather, r) + gather.partner, gather.column_stride,
               gather.columns, gather.padded_columns,
               static_cast<uint32_t*>(gather.to) + r * gather.pitch);
  }
}

}  // namespace

void AddBfloat16Kernels(Kernels& kernels) {
  ProductKernels& pairs = kernels.bf16_channels = {};
  AddTiles<PairArithmetic>(pairs);
  pairs.has_dot_instruction = kHasDot;
  pairs.slowness = pairs.has_dot_instruction ? 1 : 6;
  kernels.bf16_images = pairs;
  kernels.bf16_images.images_per_element = 2;
  kernels.bf16_images.gather = GatherPartners;
  pairs.channels_per_element = 2;
  pairs.gather = GatherPacked<uint16_t>;
  pairs.pack = PackRows;
}

}  // namespace convxla::cpu::CONVXLA_ISA
HWY_AFTER_NAMESPACE();
