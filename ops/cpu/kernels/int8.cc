// Matrix products of int8.
#include "ops/cpu/kernels/int8_arithmetic.h"
#include "ops/cpu/kernels/tile.h"

HWY_BEFORE_NAMESPACE();
namespace convxla::cpu::CONVXLA_ISA {
namespace {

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
      if (kOffset && correction) {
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
  kernels.depthwise_dots = FindDepthwiseDots;
}

}  // namespace convxla::cpu::CONVXLA_ISA
HWY_AFTER_NAMESPACE();
