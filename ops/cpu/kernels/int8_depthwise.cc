// Depthwise int8 on dot products. The bytes of three input rows are interleaved, so that one
// instruction does a column of the filter.
#include "ops/cpu/kernels/epilogue.h"
#include "ops/cpu/kernels/int8_arithmetic.h"

HWY_BEFORE_NAMESPACE();
namespace convxla::cpu::CONVXLA_ISA {
namespace {

using Bytes = hn::Repartition<int8_t, Words>;
constexpr int kMostVectors = kManyRegisters ? 4 : 2;

// Interleaving works within 128-bit blocks. This orders the channels so that it undoes that.
template <int kVectors, bool kPartial>
HWY_INLINE hn::Vec<Bytes> LoadChannels(const int8_t* from, int64_t count) {
  const Words d;
  constexpr int32_t kOrder[][kMaxLanes] = {{0, 1, 2, 3},
                                           {0, 2, 4, 6, 1, 3, 5, 7},
                                           {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15}};
  const hn::CappedTag<int8_t, kVectors * kLanes> loaded;
  auto words =
      hn::ResizeBitCast(d, kPartial ? hn::LoadN(loaded, from, count) : hn::LoadU(loaded, from));
  if (kLanes > 4) words = hn::TableLookupLanes(words, hn::SetTableIndices(d, kOrder[kLanes / 8]));
  return hn::Xor(hn::BitCast(Bytes(), words), hn::Set(Bytes(), static_cast<int8_t>(kOffset)));
}

// All of a row's outputs, for `count` channels. kRows are the filter's, or 0 for any number.
template <int kRows, int kTaps, int kStride, int kVectors, bool kPartial>
HWY_NOINLINE void RunChannels(const DepthwiseRow& given, int64_t channel, int64_t count) {
  const Words d;
  const hn::Repartition<int16_t, Words> pairs;
  const DepthwiseRow row = given;
  const OutputStage stage = *row.stage;
  const int64_t filter_rows = kRows ? kRows : row.filter_rows;
  for (int64_t next = 0; next < row.outputs; next += kDotOutputs) {
    const int64_t first = HWY_MIN(next, row.outputs - kDotOutputs);
    const int32_t* weights = reinterpret_cast<const int32_t*>(row.filter) + channel;
    WordVector sums[kDotOutputs][kVectors];
    CONVXLA_UNROLL for (auto& output : sums) {
      CONVXLA_UNROLL for (int v = 0; v < kVectors; ++v) output[v] =
          hn::LoadU(d, weights + v * kLanes);
    }
    weights += row.filter_pitch;
    for (int64_t r = 0; r < filter_rows; r += kDotFilterRows) {
      // A row that is not there has weights of zero, as has a word's fourth byte.
      const void* const* rows[kDotFilterRows];
      CONVXLA_UNROLL for (int i = 0; i < kDotFilterRows; ++i) rows[i] =
          row.pixels + HWY_MIN(r + i, filter_rows - 1) * row.pixels_pitch + first * kStride;
      CONVXLA_UNROLL for (int x = 0; x < (kDotOutputs - 1) * kStride + kTaps; ++x) {
        const auto load = [&](int i) __attribute__((always_inline)) {
          return LoadChannels<kVectors, kPartial>(static_cast<const int8_t*>(rows[i][x]) + channel,
                                                  count);
        };
        const auto top = load(0), middle = load(1), bottom = load(2);
        CONVXLA_UNROLL for (int v = 0; v < kVectors; ++v) {
          const auto half = [&](auto a, auto b) __attribute__((always_inline)) {
            return hn::BitCast(pairs, v < 2 ? hn::InterleaveLower(Bytes(), a, b)
                                            : hn::InterleaveUpper(Bytes(), a, b));
          };
          const auto low = half(top, middle), high = half(bottom, bottom);
          const WordVector column =
              hn::BitCast(d, v % 2 == 0 ? hn::InterleaveLower(pairs, low, high)
                                        : hn::InterleaveUpper(pairs, low, high));
          CONVXLA_UNROLL for (int tap = 0; tap < kTaps; ++tap) {
            const int output = (x - tap) / kStride;
            if (x < tap || (x - tap) % kStride || output >= kDotOutputs) continue;
            sums[output][v] = Int8Arithmetic::MulAdd(
                column, hn::LoadU(d, weights + tap * row.filter_pitch + v * kLanes),
                sums[output][v]);
          }
        }
      }
      weights += kTaps * row.filter_pitch;
    }
    Vector values[kDotOutputs][kVectors];
    CONVXLA_UNROLL for (int x = 0; x < kDotOutputs; ++x) {
      CONVXLA_UNROLL for (int v = 0; v < kVectors; ++v) values[x][v] =
          hn::ConvertTo(Floats(), sums[x][v]);
      const int64_t at = (first + x) * row.out_channels + channel;
      __builtin_prefetch(row.next_output + at, 0, 2);
      CONVXLA_UNROLL for (int i = 0; i < kStride * kStride; ++i)
          __builtin_prefetch(row.next_input + at * kStride * kStride + i * 64, 0, 2);
    }
    const auto offset_of = [&](int x) {
      return row.output_offset + (first + x) * row.output_stride;
    };
    FinishBlock<int8_t, int8_t, kPartial>(values, stage, offset_of, channel,
                                          count - (kVectors - 1) * kLanes);
  }
}

template <int kTaps, int kStride, int kRows = 0>
void RunRow(const DepthwiseRow& row) {
  // With so few products, a loop over the rows takes a good part of the time.
  if constexpr (kTaps == kDotFilterRows && kRows == 0) {
    if (row.filter_rows == kDotFilterRows) return RunRow<kTaps, kStride, kDotFilterRows>(row);
  }
  for (int64_t channel = 0, count; channel < row.out_channels; channel += count) {
    const int64_t left = row.out_channels - channel;
    if (left >= kMostVectors * kLanes) {
      count = kMostVectors * kLanes;
      RunChannels<kRows, kTaps, kStride, kMostVectors, false>(row, channel, count);
    } else if (left >= 2 * kLanes) {
      count = 2 * kLanes;
      RunChannels<kRows, kTaps, kStride, 2, false>(row, channel, count);
    } else {
      count = HWY_MIN(left, kLanes);
      RunChannels<kRows, kTaps, kStride, 1, true>(row, channel, count);
    }
  }
}

}  // namespace

DepthwiseKernels FindDepthwiseDots(int taps, int stride) {
  if constexpr (kPerWord == 4) {
    if (taps == 1 && stride == 1) return {RunRow<1, 1>};
    if (taps == 3 && stride == 1) return {RunRow<3, 1>};
    if (taps == 3 && stride == 2) return {RunRow<3, 2>};
    if (taps == 5 && stride == 1) return {RunRow<5, 1>};
  }
  return {};
}

}  // namespace convxla::cpu::CONVXLA_ISA
HWY_AFTER_NAMESPACE();
