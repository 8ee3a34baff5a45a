#include "ops/cpu/elementwise/int8_pooling.h"

#include <algorithm>
#include <cstring>

#include "ops/cpu/call.h"

namespace convxla::cpu {
namespace {

// Any processor has vectors of this size, and memory bounds the work.
using Bytes = int8_t __attribute__((vector_size(16), aligned(1), may_alias));

void TakeMaxima(const int8_t* from, int8_t* to, int64_t count) {
  int64_t i = 0;
  for (; i + int{sizeof(Bytes)} <= count; i += sizeof(Bytes)) {
    const Bytes a = *reinterpret_cast<const Bytes*>(from + i);
    Bytes* const b = reinterpret_cast<Bytes*>(to + i);
    *b = a > *b ? a : *b;
  }
  for (; i < count; ++i) to[i] = std::max(to[i], from[i]);
}

// The part of an output's window that is in the input.
Range Covered(const Axis& axis, int64_t output) {
  const int64_t first = output * axis.stride - axis.pad_low;
  const int64_t begin = std::clamp<int64_t>(first, 0, axis.input);
  return {begin, std::clamp(first + axis.filter, begin, axis.input) - begin};
}

}  // namespace

void MaxPoolInt8(const Problem& problem, int8_t padding, const int8_t* input, int8_t* output,
                 CpuDevice& device) {
  const Axis &height = problem.axes[1], &width = problem.axes[2];
  const int64_t channels = problem.in_channels, rows = height.output(), columns = width.output();
  const int workers = WorkersFor(problem.multiply_adds() / 16, device.threads());
  device.ParallelFor(&problem, problem.batch * rows, workers, [&](int64_t row, int) {
    const Range ys = Covered(height, row % rows);
    const int8_t* const image = input + row / rows * height.input * width.input * channels;
    for (int64_t column = 0; column < columns; ++column) {
      const Range xs = Covered(width, column);
      int8_t* const to = output + (row * columns + column) * channels;
      std::memset(to, ys.size * xs.size < problem.taps() ? padding : INT8_MIN, channels);
      for (int64_t y = ys.begin; y < ys.end(); ++y) {
        for (int64_t x = xs.begin; x < xs.end(); ++x)
          TakeMaxima(image + (y * width.input + x) * channels, to, channels);
      }
    }
  });
}

}  // namespace convxla::cpu
