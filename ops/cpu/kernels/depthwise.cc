// Depthwise convolution, and convolution in groups small enough to share a vector. Lanes are
// output channels. Each input vector is loaded once for a filter row and slides under its taps.
#include "ops/cpu/kernels/epilogue.h"

HWY_BEFORE_NAMESPACE();
namespace convxla::cpu::CONVXLA_ISA {
namespace {

// The channels that one vector covers.
struct Channels {
  int64_t in, in_count;
  int64_t out, out_count;
  float* filter;
};

// Calls body(weights, window) for each filter row and each input channel of a group. window(i, v)
// gives, in every lane of vector v, that channel of the lane's group at the block's i-th input
// pixel.
template <class T, Grouping kGrouping, bool kPartial, int kTaps, class Body>
HWY_INLINE void ForEachFilterRow(const DepthwiseRow& row, const void* const* pixels,
                                 const Channels& channels, const int32_t* group_starts, Body body) {
  const Floats d;
  const hn::RebindToSigned<Floats> indices;
  float* weights = channels.filter;
  for (int64_t r = 0; r < row.filter_rows; ++r, pixels += row.pixels_pitch) {
    for (int64_t c = 0; c < (kGrouping == Grouping::kDepthwise ? 1 : row.group_in); ++c) {
      const auto lanes = hn::IndicesFromVec(
          d, hn::Add(hn::LoadU(indices, group_starts), hn::Set(indices, static_cast<int32_t>(c))));
      body(weights, [&](int i, int v) __attribute__((always_inline)) {
        const T* pixel = static_cast<const T*>(pixels[i]) + channels.in + v * kLanes;
        if constexpr (kGrouping == Grouping::kOneGroup) return hn::Set(d, pixel[c]);
        const Vector x = LoadAsFloats<kPartial>(d, pixel, channels.in_count);
        return kGrouping == Grouping::kSmallGroups ? hn::TableLookupLanes(x, lanes) : x;
      });
      weights += kTaps * row.filter_pitch;
    }
  }
}

// Calls pair(output, tap, v, x) for each output of a block, tap and vector, with the input that
// they meet at.
template <int kOutputs, int kVectors, int kTaps, int kStride, class Window, class Pair>
HWY_INLINE void Slide(Window window, Pair pair) {
  CONVXLA_UNROLL for (int i = 0; i < (kOutputs - 1) * kStride + kTaps; ++i) {
    CONVXLA_UNROLL for (int v = 0; v < kVectors; ++v) {
      Vector x = window(i, v);
#if HWY_ARCH_X86
      asm volatile("" : "+v"(x.raw));  // Or the compiler loads it again for each use.
#endif
      CONVXLA_UNROLL for (int tap = 0; tap < kTaps; ++tap) {
        const int offset = i - tap;
        if (offset >= 0 && offset % kStride == 0 && offset / kStride < kOutputs) {
          pair(offset / kStride, tap, v, x);
        }
      }
    }
  }
}

template <class T, Grouping kGrouping, int kTaps, int kStride>
struct Forward {
  static constexpr bool kMayRepeat = true;
  static constexpr int kBytes = sizeof(T), kInputs = kStride * kStride;  // For each output.

  // Two share the pixels' addresses and the epilogue's tests, which few taps take as long as.
  static constexpr int kMostVectors =
      kManyRegisters && kGrouping == Grouping::kDepthwise && kTaps == 3 ? 2 : 1;

  template <int kOutputs, bool kPartial, int kVectors = 1>
  static HWY_INLINE void Block(const DepthwiseRow& row, const OutputStage& stage, int64_t first,
                               const Channels& channels, const int32_t* group_starts) {
    const Floats d;
    Vector sums[kOutputs][kVectors];
    CONVXLA_UNROLL for (auto& output : sums) {
      CONVXLA_UNROLL for (Vector& sum : output) sum = hn::Zero(d);
    }
    ForEachFilterRow<T, kGrouping, kPartial, kTaps>(
        row, row.pixels + first * kStride, channels, group_starts,
        [&](const float* weights, auto window) __attribute__((always_inline)) {
          Vector taps[kTaps][kVectors];
          CONVXLA_UNROLL for (int t = 0; t < kTaps; ++t) {
            CONVXLA_UNROLL for (int v = 0; v < kVectors; ++v) taps[t][v] =
                hn::LoadU(d, weights + t * row.filter_pitch + v * kLanes);
          }
          Slide<kOutputs, kVectors, kTaps, kStride>(
              window, [&](int output, int tap, int v, Vector x) {
                sums[output][v] = hn::MulAdd(x, taps[tap][v], sums[output][v]);
              });
        });
    const auto offset_of = [start = row.output_offset + first * row.output_stride,
                            stride = row.output_stride](int x) { return start + x * stride; };
    if constexpr (hwy::IsSame<T, int8_t>()) {
      if (stage.type == DType::kF32) {
        return FinishBlock<float, float, kPartial>(sums, stage, offset_of, channels.out,
                                                   channels.out_count);
      }
    }
    FinishBlock<T, T, kPartial>(sums, stage, offset_of, channels.out, channels.out_count);
  }
};

template <class T, Grouping kGrouping, int kTaps, int kStride>
struct FilterGradient {
  static constexpr bool kMayRepeat = false;
  static constexpr int kMostVectors = 1;
  static constexpr int kBytes = sizeof(T), kInputs = kStride * kStride;  // For each output.

  template <int kOutputs, bool kPartial>
  static HWY_INLINE void Block(const DepthwiseRow& row, const OutputStage& stage, int64_t first,
                               const Channels& channels, const int32_t* group_starts) {
    const Floats d;
    const T* gradient = static_cast<const T*>(stage.data) + row.output_offset + channels.out;
    Vector outputs[kOutputs];
    CONVXLA_UNROLL for (int x = 0; x < kOutputs; ++x) {
      outputs[x] =
          LoadAsFloats<kPartial>(d, gradient + (first + x) * row.output_stride, channels.out_count);
    }
    ForEachFilterRow<T, kGrouping, kPartial, kTaps>(
        row, row.pixels + first * kStride, channels, group_starts,
        [&](float* weights, auto window) __attribute__((always_inline)) {
          Vector sums[kTaps];
          CONVXLA_UNROLL for (int t = 0; t < kTaps; ++t) sums[t] = hn::Zero(d);
          Slide<kOutputs, 1, kTaps, kStride>(window, [&](int output, int tap, int, Vector x) {
            sums[tap] = hn::MulAdd(x, outputs[output], sums[tap]);
          });
          CONVXLA_UNROLL for (int t = 0; t < kTaps; ++t) {
            float* total = weights + t * row.filter_pitch;
            hn::StoreU(hn::Add(sums[t], hn::LoadU(d, total)), d, total);
          }
        });
  }
};

// Runs the outputs from `first` in blocks of kOutputs, and returns where it stopped.
template <class Direction, int kOutputs>
HWY_NOINLINE int64_t RunBlocks(const DepthwiseRow& given, int64_t first,
                               const int32_t* group_starts) {
  const DepthwiseRow row = given;
  const OutputStage stage = *row.stage;
  const int64_t in_step = row.vector_groups * row.group_in;
  const int64_t out_step = row.vector_groups * row.group_out;
  const bool whole = in_step == kLanes && out_step == kLanes;
  for (; first + kOutputs <= row.outputs; first += kOutputs) {
    Channels channels = {0, kLanes, 0, kLanes, row.filter};
    const char* next_input =
        row.next_input + first * row.in_channels * Direction::kBytes * Direction::kInputs;
    const char* next_output = row.next_output + first * row.out_channels * Direction::kBytes;
    const auto advance = [&]() __attribute__((always_inline)) {
      channels.in += in_step;
      channels.out += out_step;
      channels.filter += kLanes;
      // The next row is fetched in the order of memory, at the pace that this one is used.
      CONVXLA_UNROLL for (int at = 0; at < kOutputs * kLanes * Direction::kBytes; at += 64) {
        __builtin_prefetch(next_output + at, 0, 2);
        CONVXLA_UNROLL for (int i = 0; i < Direction::kInputs; ++i) {
          __builtin_prefetch(next_input + at * Direction::kInputs + i * 64, 0, 2);
        }
      }
      next_output += kOutputs * out_step * Direction::kBytes;
      next_input += kOutputs * in_step * Direction::kBytes * Direction::kInputs;
    };
    if constexpr (Direction::kMostVectors == 2 && kOutputs > 1) {
      for (; channels.out + 2 * kLanes <= row.out_channels; advance(), advance())
        Direction::template Block<kOutputs, false, 2>(row, stage, first, channels, group_starts);
    }
    for (; whole && channels.out + kLanes <= row.out_channels; advance()) {
      Direction::template Block<kOutputs, false>(row, stage, first, channels, group_starts);
    }
    for (; channels.out < row.out_channels; advance()) {
      channels.in_count = HWY_MIN(in_step, row.in_channels - channels.in);
      channels.out_count = HWY_MIN(out_step, row.out_channels - channels.out);
      Direction::template Block<kOutputs, true>(row, stage, first, channels, group_starts);
    }
  }
  return first;
}

template <class Direction>
void RunRow(const DepthwiseRow& row) {
  int32_t group_starts[kLanes] = {};
  for (int64_t group = 0, lane = 0; group < row.vector_groups; ++group) {
    for (int64_t k = 0; k < row.group_out; ++k) group_starts[lane++] = group * row.group_in;
  }
  // Short blocks wait for their own sums, so where it does no harm the last block moves back, and
  // computes some outputs again.
  int64_t done = RunBlocks<Direction, 8>(row, 0, group_starts);
  const auto last_block = [&](int size, int least) {
    const bool moves = Direction::kMayRepeat && row.outputs >= size && row.outputs - done >= least;
    return moves ? HWY_MIN(done, row.outputs - size) : done;
  };
  if (done < row.outputs) done = RunBlocks<Direction, 8>(row, last_block(8, 5), group_starts);
  if (done < row.outputs) done = RunBlocks<Direction, 4>(row, done, group_starts);
  if (done < row.outputs) done = RunBlocks<Direction, 4>(row, last_block(4, 2), group_starts);
  if (done < row.outputs) RunBlocks<Direction, 1>(row, done, group_starts);
}

template <class T, Grouping kGrouping, int kTaps, int kStride>
constexpr DepthwiseKernels kKernels = {RunRow<Forward<T, kGrouping, kTaps, kStride>>,
                                       RunRow<FilterGradient<T, kGrouping, kTaps, kStride>>};

// The shapes with a sliding window. Any other runs as rows of one tap.
template <class T, Grouping kGrouping>
DepthwiseKernels Find(int taps, int stride) {
  if (taps == 1 && stride == 1) return kKernels<T, kGrouping, 1, 1>;
  if constexpr (!kIsEmulated<T>) {
    if (taps == 3 && stride == 1) return kKernels<T, kGrouping, 3, 1>;
  }
  if constexpr (kGrouping == Grouping::kDepthwise && !kIsEmulated<T>) {
    if (taps == 3 && stride == 2) return kKernels<T, kGrouping, 3, 2>;
    if (taps == 5 && stride == 1) return kKernels<T, kGrouping, 5, 1>;
    if (taps == 7 && stride == 1) return kKernels<T, kGrouping, 7, 1>;
  }
  if constexpr (kGrouping == Grouping::kDepthwise && kIsFloat<T>) {
    // A phase of the input gradient of 3 or 5 taps at stride 2.
    if (taps == 2 && stride == 1) return kKernels<T, kGrouping, 2, 1>;
    if (taps == 5 && stride == 2) return kKernels<T, kGrouping, 5, 2>;
  }
  return {};
}

// Its sums are exact in float32 for up to 1,024 taps.
DepthwiseKernels FindInt8(int taps, int stride) {
  constexpr Grouping kEach = Grouping::kDepthwise;
  if (taps == 1 && stride == 1) return {RunRow<Forward<int8_t, kEach, 1, 1>>};
  if (taps == 3 && stride == 1) return {RunRow<Forward<int8_t, kEach, 3, 1>>};
  if (taps == 3 && stride == 2) return {RunRow<Forward<int8_t, kEach, 3, 2>>};
  if (taps == 5 && stride == 1) return {RunRow<Forward<int8_t, kEach, 5, 1>>};
  return {};
}

}  // namespace

DepthwiseKernels FindDepthwise(DType type, Grouping grouping, int taps, int stride) {
  if (type == DType::kI8) return FindInt8(taps, stride);
  if (grouping == Grouping::kOneGroup && type == DType::kF32)
    return Find<float, Grouping::kOneGroup>(taps, stride);
  return WithFloatType(type, [&](auto stored) {
    using T = decltype(stored);
    return grouping == Grouping::kDepthwise ? Find<T, Grouping::kDepthwise>(taps, stride)
                                            : Find<T, Grouping::kSmallGroups>(taps, stride);
  });
}

}  // namespace convxla::cpu::CONVXLA_ISA
HWY_AFTER_NAMESPACE();
