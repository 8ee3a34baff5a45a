// Depthwise convolution of channels-last images. A thread takes kLanes channels of a strip of
// kLength pixels, so that what it reads of a row serves all the taps along it. The filter's size,
// and the stride and dilation along a row, are compiled in.
#ifndef OPS_GPU_KERNELS_DEPTHWISE_H_
#define OPS_GPU_KERNELS_DEPTHWISE_H_

#include "ops/gpu/kernels/vectors.h"

namespace convxla::gpu::kernels {

struct DepthwiseArguments {
  const void *input, *filter, *output;
  EpilogueArguments result;  // For the filter gradient, its output is room for the parts.
  int channels, in_height, in_width, out_height, out_width, top, left;
  int row_dilation;
  Divisor row_stride;
  Divisor vectors, strips, rows;  // In a pixel, a row and an image.
  int tasks, tasks_per_part;
};

constexpr int kDepthwiseThreads = 128;
// A block of the filter gradient has this many vectors of channels, by this many workers.
constexpr int kDepthwiseVectors = 8, kDepthwiseWorkers = 32;

template <int kKind, int kType, int kLanes, int kLength, int kHeight, int kWidth, int kStride,
          int kDilation>
class Depthwise {
 public:
  using Arguments = DepthwiseArguments;

  static CONVXLA_DEVICE void Run(const Arguments& a) {
    if constexpr (kKind == kBackwardFilter) {
      ComputeFilter(a);
    } else {
      ComputeImage(a);
    }
  }

 private:
  using Lanes = Vector<kLanes>;
  static constexpr int kReach = (kWidth - 1) * kDilation;
  static constexpr int kInputSpan = (kLength - 1) * kStride + kReach + 1;
  static_assert(kLength % kStride == 0);

  // Pixels that the caller does not use cost nothing.
  template <int kCount>
  static CONVXLA_DEVICE void LoadRow(const void* image, int start, int first, int width,
                                     int channels, Lanes (&pixels)[kCount]) {
    CONVXLA_UNROLL
    for (int i = 0; i < kCount; ++i) {
      pixels[i] = LoadVector<kType, kLanes>(image, start + 1u * (first + i) * channels,
                                            Within(first + i, width));
    }
  }

  static CONVXLA_DEVICE void AddProduct(const Lanes& x, const Lanes& y, Lanes& sum) {
    CONVXLA_UNROLL
    for (int l = 0; l < kLanes; ++l) sum.lanes[l] = fmaf(x.lanes[l], y.lanes[l], sum.lanes[l]);
  }

  static CONVXLA_DEVICE void ComputeImage(const Arguments& a) {
    constexpr bool kIsForward = kKind == kForward;
    // For the gradient, how far before its first pixel a strip reads.
    constexpr int kBack = kReach / kStride;
    int image = Block(0) * kDepthwiseThreads + Thread();
    if (image >= a.tasks) return;
    const int channel = a.vectors.Split(image) * kLanes;
    const int row = a.rows.Split(image), strip = a.strips.Split(image) * kLength;
    // The gradient's strips start where a window does.
    const int column = kIsForward ? strip : strip - a.left % kStride;
    const int height = kIsForward ? a.in_height : a.out_height;
    const int width = kIsForward ? a.in_width : a.out_width;
    const int first = kIsForward ? column * kStride - a.left : (column + a.left) / kStride - kBack;

    Lanes sums[kLength] = {};
    // With no branches, the reads of several rows overlap. A row that takes no part reads as zeros.
    CONVXLA_UNROLL_BY(kHeight * kWidth <= 49 ? kHeight : 1)
    for (int r = 0; r < kHeight; ++r) {
      int y = kIsForward ? row * a.row_stride.value + r * a.row_dilation - a.top
                         : row - r * a.row_dilation + a.top;
      const bool used = kIsForward || (y >= 0 && a.row_stride.Split(y) == 0);
      Lanes pixels[kIsForward ? kInputSpan : kBack + kLength / kStride], taps[kWidth];
      const bool inside = used && Within(y, height);
      LoadRow(kIsForward ? a.input : a.output,
              (image * height + (inside ? y : 0)) * width * a.channels + channel, first,
              inside ? width : 0, a.channels, pixels);
      LoadRow(a.filter, r * kWidth * a.channels + channel, 0, used ? kWidth : 0, a.channels, taps);
      CONVXLA_UNROLL
      for (int t = 0; t < kWidth; ++t) {
        CONVXLA_UNROLL
        for (int i = 0; i < kLength; ++i) {
          if constexpr (kIsForward) {
            AddProduct(pixels[i * kStride + t * kDilation], taps[t], sums[i]);
          } else if ((i - t * kDilation) % kStride == 0) {
            AddProduct(pixels[kBack + (i - t * kDilation) / kStride], taps[t], sums[i]);
          }
        }
      }
    }

    const int result_width = kIsForward ? a.out_width : a.in_width;
    const int start = ((image * a.rows.value + row) * result_width + column) * a.channels + channel;
    const VectorEpilogue<kType, kLanes> epilogue(a.result, channel);
    Lanes sides[kLength];
    CONVXLA_UNROLL
    for (int i = 0; i < kLength; ++i)
      sides[i] = epilogue.Side(start + i * a.channels, kIsForward && column + i < result_width);
    CONVXLA_UNROLL
    for (int i = 0; i < kLength; ++i) {
      if (Within(column + i, result_width))
        epilogue.Finish(start + i * a.channels, sums[i], sides[i]);
    }
  }

  // A block sums one part of the strips. Its workers form teams, with a member for each filter row.
  static CONVXLA_DEVICE void ComputeFilter(const Arguments& a) {
    constexpr int kChannels = kDepthwiseVectors * kLanes;
    const int worker = Thread() / kDepthwiseVectors, lane = Thread() % kDepthwiseVectors * kLanes;
    const int teams = kDepthwiseWorkers / kHeight, team = worker / kHeight;
    const int r = worker % kHeight, channel = Block(0) * kChannels + lane;
    const int begin = Block(1) * a.tasks_per_part;
    const int end = begin + a.tasks_per_part < a.tasks ? begin + a.tasks_per_part : a.tasks;

    Lanes sums[kWidth] = {};
    for (int task = begin + team; task < end && team < teams && channel < a.channels;
         task += teams) {
      int image = task;
      const int row = a.rows.Split(image), column = a.strips.Split(image) * kLength;
      const int y = row * a.row_stride.value + r * a.row_dilation - a.top;
      if (!Within(y, a.in_height)) continue;
      Lanes pixels[kInputSpan], gradients[kLength];
      LoadRow(a.input, (image * a.in_height + y) * a.in_width * a.channels + channel,
              column * kStride - a.left, a.in_width, a.channels, pixels);
      LoadRow(a.output, (image * a.out_height + row) * a.out_width * a.channels + channel, column,
              a.out_width, a.channels, gradients);
      CONVXLA_UNROLL
      for (int i = 0; i < kLength; ++i) {
        // Past the row's end, an infinite input must not meet a zero.
        if (column + i >= a.out_width) continue;
        CONVXLA_UNROLL
        for (int t = 0; t < kWidth; ++t)
          AddProduct(pixels[i * kStride + t * kDilation], gradients[i], sums[t]);
      }
    }

    CONVXLA_UNROLL
    for (int t = 0; t < kWidth; ++t)
      StoreVector<kF32>(Shared(), (worker * kWidth + t) * kChannels + lane, sums[t]);
    Barrier();
    const int taps = kHeight * kWidth;
    for (int i = Thread(); i < taps * kChannels; i += kDepthwiseVectors * kDepthwiseWorkers) {
      float sum = 0;
      for (int other = 0; other < teams; ++other) sum += Shared()[other * taps * kChannels + i];
      const int c = Block(0) * kChannels + i % kChannels;
      if (c < a.channels)
        static_cast<float*>(a.result.output)[(Block(1) * taps + i / kChannels) * a.channels + c] =
            sum;
    }
  }
};

}  // namespace convxla::gpu::kernels

#endif  // OPS_GPU_KERNELS_DEPTHWISE_H_
