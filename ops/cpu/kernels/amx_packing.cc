// The forms in which AMX reads its operands.
#include "ops/cpu/kernels/amx_tiles.h"
#include "ops/cpu/kernels/packed.h"

HWY_BEFORE_NAMESPACE();
namespace convxla::cpu::CONVXLA_ISA {
#if defined(CONVXLA_AMX_NATIVE) || defined(CONVXLA_AMX_EMULATED)
namespace {

// Calls store(part, x's, y's). A part is the upper half of a float32. The first is rounded, so that
// the products that are left out have no bias.
template <class Store>
HWY_INLINE void Split(Vector x, Vector y, Store store) {
  const Words d;
  CONVXLA_UNROLL for (int part = kHigh; part < kParts; ++part) {
    const auto take = [&](Vector& rest) __attribute__((always_inline)) {
      WordVector bits = hn::BitCast(d, rest);
      if (part == kHigh) bits = hn::Add(bits, hn::Set(d, 0x8000));
      if (part != kLow) bits = hn::And(bits, hn::Set(d, ~0xffff));
      rest = hn::Sub(rest, hn::BitCast(Floats(), bits));
      return bits;
    };
    store(part, take(x), take(y));
  }
}

// The channels of `from` must be adjacent.
void GatherParts(const Gather& gather) {
  const Floats d;
  const hn::Repartition<uint16_t, Floats> halves;
  const int64_t row_stride = gather.row_stride, pitch = 2 * gather.pitch;
  const int64_t part_pitch = 2 * gather.part_pitch;
  const bool gapless = row_stride == gather.columns && pitch == gather.columns;
  const int64_t columns = gapless ? gather.rows * gather.columns : gather.columns;
  const float* from = static_cast<const float*>(gather.from);
  uint16_t* to = static_cast<uint16_t*>(gather.to);
  for (int64_t r = gapless ? 1 : gather.rows; r > 0; --r, from += row_stride, to += pitch) {
    int64_t c = 0;
    const auto split = [&](auto partial, Vector x, Vector y) __attribute__((always_inline)) {
      Split(x, y, [&](int part, WordVector first, WordVector second) {
        StoreLanes<decltype(partial)::kValue>(
            hn::ConcatOdd(halves, hn::BitCast(halves, second), hn::BitCast(halves, first)), halves,
            to + part * part_pitch + c, columns + columns % 2 - c);
      });
    };
    for (; c + 2 * kLanes <= columns; c += 2 * kLanes)
      split(Constant<false>(), hn::LoadU(d, from + c), hn::LoadU(d, from + c + kLanes));
    if (const int64_t rest = columns - c; rest > 0) {
      split(Constant<true>(), hn::LoadN(d, from + c, rest),
            rest > kLanes ? hn::LoadN(d, from + c + kLanes, rest - kLanes) : hn::Zero(d));
    }
  }
}

// Stores the parts of two vectors as pairs.
HWY_INLINE void StorePairs(Vector even, Vector odd, uint32_t* to, int64_t part_pitch) {
  const hn::RebindToUnsigned<Floats> d;
  Split(even, odd, [&](int part, WordVector first, WordVector second) {
    const auto low = hn::ShiftRight<16>(hn::BitCast(d, first));
    hn::StoreU(hn::OrAnd(low, hn::BitCast(d, second), hn::Set(d, 0xffff0000)), d,
               to + part * part_pitch);
  });
}

// The columns of `from` must be adjacent, and whole vectors.
void PackParts(const Gather& gather, void*) {
  const Floats d;
  for (int64_t r = 0; r < gather.rows; r += 2) {
    const float* const from = static_cast<const float*>(gather.from) + r * gather.row_stride;
    uint32_t* const to = static_cast<uint32_t*>(gather.to) + r / 2 * gather.pitch;
    for (int64_t c = 0; c < gather.columns; c += kLanes) {
      const Vector odd =
          r + 1 < gather.rows ? hn::LoadU(d, from + gather.row_stride + c) : hn::Zero(d);
      StorePairs(hn::LoadU(d, from + c), odd, to + c, gather.part_pitch);
    }
  }
}

// T is float, or the bits of a bfloat16.
template <class T>
void PairPixels(const PixelPairs& given) {
  const PixelPairs pairs = given;
  const hn::Rebind<T, Floats> d;
  const hn::RebindToUnsigned<Floats> words;
  for (int64_t c = 0; c < kAmxSide; c += kLanes) {
    const int64_t count = HWY_MAX(pairs.channels - c, 0);
    const T* const from = static_cast<const T*>(pairs.from) + (count ? c : 0);
    uint32_t* to = static_cast<uint32_t*>(pairs.to) + c;
    const auto load = [&](int64_t pixel) {
      return hn::LoadN(d, from + pairs.offsets[pixel], count);
    };
    const auto store = [&](auto even, auto odd) __attribute__((always_inline)) {
      if constexpr (kIsFloat<T>) {
        StorePairs(even, odd, to, pairs.part_pitch);
      } else {
        hn::StoreU(hn::Or(hn::PromoteTo(words, even), hn::ShiftLeft<16>(hn::PromoteTo(words, odd))),
                   words, to);
      }
      to += kAmxSide;
    };
    int64_t pixel = 0;
    for (; pixel + 1 < pairs.pixels; pixel += 2) store(load(pixel), load(pixel + 1));
    for (; pixel < 2 * pairs.rows; pixel += 2)
      store(pixel < pairs.pixels ? load(pixel) : hn::Zero(d), hn::Zero(d));
  }
}

}  // namespace

// The narrow types' panels are laid out as those of the set's dot products.
void AddAmxPackings(Kernels& kernels) {
  kernels.amx_f32 = {{kAmxElementBytes, 2, 1, kParts, 0, GatherParts, PackParts},
                     PairPixels<float>};
  kernels.amx_bf16 = {
      {kAmxElementBytes, 2, 1, 1, 0, GatherPacked<uint16_t>, kernels.bf16_channels.pack},
      PairPixels<uint16_t>};
  kernels.amx_i8 = {{kAmxElementBytes, 4, 1, 1, 0, GatherPacked<uint8_t>, kernels.i8.pack}};
}
#endif

}  // namespace convxla::cpu::CONVXLA_ISA
HWY_AFTER_NAMESPACE();
