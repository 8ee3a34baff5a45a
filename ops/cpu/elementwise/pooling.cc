#include "ops/cpu/elementwise/pooling.h"

#include <limits>
#include <vector>

#include "ops/cpu/call.h"
#include "ops/cpu/instruction_set.h"

namespace convxla::cpu {
namespace {

constexpr double kCyclesPerElement = 0.4;
constexpr int64_t kTaskElements = 32 << 10;

// The part of an output's window that lies inside the input.
Range Inside(const Axis& axis, int64_t output) {
  const int64_t start = output * axis.stride - axis.pad_low;
  const int64_t begin = std::clamp<int64_t>(start, 0, axis.input);
  return {begin, std::clamp(start + axis.filter, begin, axis.input) - begin};
}

void PoolRow(const Problem& problem, Pooling pooling, const float* image, int64_t y, float* to) {
  const Axis &height = problem.axes[1], &width = problem.axes[2];
  const int64_t channels = problem.in_channels, outputs = width.output();
  const ElementwiseKernels& kernels = ActiveKernels().elementwise;
  const Range rows = Inside(height, y);
  thread_local std::vector<int64_t> offsets;
  for (int64_t x = 0, pixels; x < outputs; x += pixels) {
    const Range columns = Inside(width, x);
    const bool whole = columns.size == width.filter;
    pixels = whole ? std::min((width.input - columns.end()) / width.stride + 1, outputs - x) : 1;
    offsets.clear();
    for (int64_t row = 0; row < rows.size; ++row) {
      for (int64_t column = 0; column < columns.size; ++column)
        offsets.push_back((row * width.input + column) * channels);
    }
    const int64_t count = offsets.size();
    const bool has_zeros = pooling.pads_with_zeros && count < problem.taps();
    (pooling.maximum ? kernels.maximum : kernels.sum)(
        {count ? image + (rows.begin * width.input + columns.begin) * channels : image,
         width.stride * channels, offsets.data(), count, channels, pixels, to + x * channels,
         static_cast<float>(has_zeros ? problem.taps() : count),
         has_zeros ? 0 : std::numeric_limits<float>::lowest()});
  }
}

}  // namespace

void Pool(const Problem& problem, Pooling pooling, const float* input, float* output,
          CpuDevice& device) {
  if (problem.output().elements() == 0) return;
  const int64_t height = problem.axes[1].output(), image_step = problem.input().strides[0];
  const int64_t row_step = problem.axes[2].output() * problem.in_channels;
  const Split rows = Split::Even(problem.batch * height, kTaskElements / row_step / problem.taps());
  const int workers = WorkersFor(kCyclesPerElement * problem.multiply_adds(), device.threads());
  device.ParallelFor(&problem, rows.count(), workers, [&](int64_t task, int) {
    for (int64_t row = rows[task].begin; row < rows[task].end(); ++row)
      PoolRow(problem, pooling, input + row / height * image_step, row % height,
              output + row * row_step);
  });
}

void Mean(int64_t outer, int64_t count, int64_t inner, const float* input, float* output,
          CpuDevice& device) {
  // Each round adds up so many pixels at a time, which keeps the sum accurate.
  constexpr int64_t kTerms = 16;
  if (outer * inner == 0) return;
  int64_t offsets[kTerms];
  for (int64_t i = 0; i < kTerms; ++i) offsets[i] = i * inner;
  const float divisor = count;
  Memory sums, earlier_sums;
  for (bool last = false; !last;) {
    last = count <= kTerms;
    const int64_t left = last ? 1 : CeilDiv(count, kTerms);
    earlier_sums = std::move(sums);
    if (!last) sums = AllocateOrThrow(device, outer * left * inner * sizeof(float));
    float* const to = last ? output : static_cast<float*>(sums.get());
    const Split parts = Split::Even(outer * left, kTaskElements / inner / kTerms);
    const int workers = WorkersFor(kCyclesPerElement * outer * count * inner, device.threads());
    device.ParallelFor(nullptr, parts.count(), workers, [&](int64_t task, int) {
      for (int64_t part = parts[task].begin; part < parts[task].end(); ++part) {
        const int64_t first = part % left * kTerms;
        ActiveKernels().elementwise.sum({input + (part / left * count + first) * inner, 0, offsets,
                                         std::min(kTerms, count - first), inner, 1,
                                         to + part * inner, last ? divisor : 1});
      }
    });
    input = to;
    count = left;
  }
}

}  // namespace convxla::cpu
