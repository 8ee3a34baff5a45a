// Matrix products on AMX, which multiplies int8 and bfloat16. A float32 is exactly the sum of three
// bfloat16 parts, and the six largest of the parts' nine products have all of float32's precision.
#include "ops/cpu/kernels/amx_tiles.h"
#include "ops/cpu/kernels/epilogue.h"

HWY_BEFORE_NAMESPACE();
namespace convxla::cpu::CONVXLA_ISA {
#if defined(CONVXLA_AMX_NATIVE) || defined(CONVXLA_AMX_EMULATED)
namespace {

constexpr int kPixelsAtOnce = 8;
constexpr int64_t kTileRowBytes = 4 * kAmxSide, kSumsRowBytes = 4 * kAmxBlock;

// Sums that have left the tiles. They are finished a few pixels at a time between the steps of the
// next block, as vector and tile instructions run side by side.
struct Sums {
  alignas(64) float values[kAmxBlock][kAmxBlock];
  const uint8_t* rows;
  const int64_t* offsets;
  int64_t pixels = 0, channel, channels;
  bool has_nan = false;
};

template <DType kType, class Out, class Side>
void FinishSome(const AmxProduct& p, Sums& sums) {
  const Floats d;
  const OutputStage& stage = *p.to.stage;
  // A short group repeats its last pixel.
  const int64_t last = HWY_MIN(sums.pixels, kPixelsAtOnce) - 1;
  const auto finish = [&](auto is_whole, auto vectors, int64_t c) __attribute__((always_inline)) {
    constexpr int kVectors = vectors.kValue;
    const auto pixel = [last](int r) { return decltype(is_whole)::kValue ? r : HWY_MIN(r, last); };
    const auto offset_of = [pixel, offsets = sums.offsets](int r) { return offsets[pixel(r)]; };
    const int64_t channel = sums.channel + c;
    Vector values[kPixelsAtOnce][kVectors];
    auto found = hn::MaskFalse(d);
    CONVXLA_UNROLL for (int r = 0; r < kPixelsAtOnce; ++r) {
      const float* const row = sums.values[sums.rows[pixel(r)]] + c;
      CONVXLA_UNROLL for (int v = 0; v < kVectors; ++v) {
        values[r][v] = hn::Load(d, row + v * kLanes);
        if (kType == DType::kI8)
          values[r][v] = hn::ConvertTo(d, hn::BitCast(Words(), values[r][v]));
      }
      if (kType == DType::kF32)
        found = hn::Or(found, hn::IsEitherNaN(values[r][0], values[r][kVectors - 1]));
    }
    if (kType == DType::kF32) sums.has_nan |= !hn::AllFalse(d, found);
    const auto request = [&](const auto* data) __attribute__((always_inline)) {
      CONVXLA_UNROLL for (int r = 0; r < kPixelsAtOnce; ++r) {
        CONVXLA_UNROLL for (int at = 0; at < kVectors * kLanes; at += 64 / sizeof *data)
            __builtin_prefetch(data + offset_of(r) + channel + p.result_lead + at, 0, 2);
      }
    };
    if (p.result_lead) {
      request(static_cast<const Out*>(stage.data));
      if (stage.side_input) request(static_cast<const Side*>(stage.side_input));
    }
    FinishBlock<Out, Side, true>(values, stage, offset_of, channel,
                                 HWY_MIN(sums.channels - c - (kVectors - 1) * kLanes, kLanes));
  };
  for (int64_t c = 0; c < sums.channels; c += 2 * kLanes) {
    if (sums.channels - c <= kLanes) {
      finish(Constant<false>(), Constant<1>(), c);
    } else if (last + 1 < kPixelsAtOnce) {
      finish(Constant<false>(), Constant<2>(), c);
    } else {
      finish(Constant<true>(), Constant<2>(), c);
    }
  }
  sums.pixels -= last + 1;
  sums.rows += last + 1;
  sums.offsets += last + 1;
}

using Finish = void (*)(const AmxProduct& product, Sums& sums);

template <DType kType>
Finish FinishFor(const OutputStage& stage) {
  if constexpr (kType == DType::kBF16) {
    return stage.type == kType ? FinishSome<kType, hwy::bfloat16_t, hwy::bfloat16_t>
                               : FinishSome<kType, float, float>;
  } else if constexpr (kType == DType::kI8) {
    const bool narrow = stage.type == DType::kI8;
    if (stage.side_input && stage.side_type == DType::kI8)
      return narrow ? FinishSome<kType, int8_t, int8_t> : FinishSome<kType, float, int8_t>;
    return narrow ? FinishSome<kType, int8_t, float> : FinishSome<kType, float, float>;
  } else {
    return FinishSome<kType, float, float>;
  }
}

// Requests the stretches one after the other, spread over so many calls of Step().
class Requests {
 public:
  Requests(const Stretch (&stretches)[2], int64_t steps)
      : at_(stretches[0].data), left_(stretches[0].bytes), next_(stretches[1]) {
    constexpr int64_t kMostLines = 32;  // What a step reads of a panel.
    lines_ = HWY_MIN((left_ + next_.bytes) / 64 / steps + 1, kMostLines);
  }

  HWY_INLINE void Step() {
    if (left_ <= 0) {
      if (next_.bytes <= 0) return;
      at_ = next_.data;
      left_ = next_.bytes;
      next_.bytes = 0;
    }
    for (int64_t i = lines_; i > 0; --i, at_ += 64) __builtin_prefetch(at_, 0, 2);
    left_ -= 64 * lines_;
  }

 private:
  const char* at_;
  int64_t left_, lines_;
  Stretch next_;
};

// Multiplies one strip by one panel, and leaves the result in `sums` in place of the last.
template <DType kType, bool kTall, bool kWide>
HWY_INLINE void MultiplyBlock(const AmxProduct& p, const Strip& strip, const char* b, Tiles& tiles,
                              Requests& requests, Finish finish, Sums& sums) {
  constexpr bool kInt8 = kType == DType::kI8;
  constexpr int kA = kFirstOfA, kB = kFirstOfB;
  const char *const upper = p.a + strip.sources[0], *const lower = p.a + strip.sources[kTall];
  const int64_t a_stride = p.a_stride, half_bytes = p.b_part_bytes / 2;
  tiles.Zero<0>();
  if (kWide) tiles.Zero<1>();
  if (kTall) tiles.Zero<2>();
  if (kTall && kWide) tiles.Zero<3>();
  for (int64_t i = 0; i < p.step_count; ++i, b += p.depth * kTileRowBytes) {
    // With kParts for a part, that operand stays as it is.
    const auto multiply = [&](Part of_a, Part of_b) __attribute__((always_inline)) {
      const int64_t at = p.steps[i] + of_a * p.a_part_bytes;
      const char* const left = b + of_b * p.b_part_bytes;
      if (of_a != kParts) tiles.Load<kA>(upper + at, a_stride);
      if (of_b != kParts) tiles.Load<kB>(left, kTileRowBytes);
      if (kWide && of_b != kParts) tiles.Load<kB + 1>(left + half_bytes, kTileRowBytes);
      if (kTall && of_a != kParts) tiles.Load<kA + 1>(lower + at, a_stride);
      tiles.MulAdd<kInt8, 0, kA, kB>();
      if (kWide) tiles.MulAdd<kInt8, 1, kA, kB + 1>();
      if (kTall) tiles.MulAdd<kInt8, 2, kA + 1, kB>();
      if (kTall && kWide) tiles.MulAdd<kInt8, 3, kA + 1, kB + 1>();
      requests.Step();
      if (sums.pixels) finish(p, sums);
    };
    if constexpr (kType == DType::kF32) {
      multiply(kLow, kHigh);
      multiply(kMiddle, kParts);
      multiply(kParts, kMiddle);
      multiply(kHigh, kParts);
      multiply(kParts, kLow);
      multiply(kParts, kHigh);
    } else {
      multiply(kHigh, kHigh);
    }
  }
  while (sums.pixels) finish(p, sums);
  tiles.Store<0>(sums.values[0], kSumsRowBytes);
  if (kWide) tiles.Store<1>(sums.values[0] + kAmxSide, kSumsRowBytes);
  if (kTall) tiles.Store<2>(sums.values[kAmxSide], kSumsRowBytes);
  if (kTall && kWide) tiles.Store<3>(sums.values[kAmxSide] + kAmxSide, kSumsRowBytes);
}

template <DType kType>
bool MultiplyOnTiles(const AmxProduct& p) {
  constexpr bool kIsSplit = kType == DType::kF32;
  const int64_t panels = (p.to.channels + kAmxBlock - 1) / kAmxBlock;
  const Finish finish = FinishFor<kType>(*p.to.stage);
  Requests requests(p.ahead, p.strip_count * panels * p.step_count * (kIsSplit ? 6 : 1));
  Tiles tiles(p.depth);
  Sums sums;
  int64_t pixel = 0;
  for (const Strip* strip = p.strips; strip != p.strips + p.strip_count; ++strip) {
    for (int64_t panel = 0; panel < panels; ++panel) {
      const int64_t channels = HWY_MIN(p.to.channels - panel * kAmxBlock, kAmxBlock);
      const auto multiply = [&](auto is_tall, auto is_wide) __attribute__((always_inline)) {
        MultiplyBlock<kType, is_tall.kValue, is_wide.kValue>(
            p, *strip, p.b + panel * (kIsSplit ? kParts : 1) * p.b_part_bytes, tiles, requests,
            finish, sums);
      };
      constexpr Constant<true> kYes;
      constexpr Constant<false> kNo;
      if (strip->tiles == 2) {
        channels > kAmxSide ? multiply(kYes, kYes) : multiply(kYes, kNo);
      } else {
        channels > kAmxSide ? multiply(kNo, kYes) : multiply(kNo, kNo);
      }
      sums.rows = p.rows + pixel;
      sums.offsets = p.to.offsets + pixel;
      sums.pixels = strip->pixels;
      sums.channel = p.to.channel + panel * kAmxBlock;
      sums.channels = channels;
    }
    pixel += strip->pixels;
  }
  while (sums.pixels) finish(p, sums);
  return !sums.has_nan;
}

}  // namespace

void AddAmxKernels(Kernels& kernels) {
  AddAmxPackings(kernels);
  kernels.amx_f32.multiply = MultiplyOnTiles<DType::kF32>;
  kernels.amx_bf16.multiply = MultiplyOnTiles<DType::kBF16>;
  kernels.amx_i8.multiply = MultiplyOnTiles<DType::kI8>;
  kernels.amx_f32.is_emulated = kernels.amx_bf16.is_emulated = kernels.amx_i8.is_emulated =
      Tiles::kIsEmulated;
}
#else
void AddAmxKernels(Kernels& kernels) { kernels.amx_f32 = kernels.amx_bf16 = kernels.amx_i8 = {}; }
#endif

}  // namespace convxla::cpu::CONVXLA_ISA
HWY_AFTER_NAMESPACE();
