// What a block of pixels reads, for the kernels to request ahead. It is empty unless that is about
// one stretch of memory.
#ifndef OPS_CPU_AMX_STRETCHES_H_
#define OPS_CPU_AMX_STRETCHES_H_

#include "ops/cpu/call.h"

namespace convxla::cpu {

inline Stretch InputOf(const Call& call, const Correlation& c, const PixelBlock& block) {
  const CorrelationAxis &height = c.axes[1], &width = c.axes[2];
  const int64_t first_plane = c.InputPlaneOffset(block.planes.begin, 0);
  const int64_t last_plane = c.InputPlaneOffset(block.planes.end() - 1, 0);
  const bool is_whole = block.columns.size == width.output || height.taps * block.rows.size == 1;
  if (!is_whole || c.groups > 1 || height.stride > height.taps || first_plane < 0 || last_plane < 0)
    return {};
  const auto place = [](const CorrelationAxis& axis, int64_t output, int64_t tap) {
    const int64_t at = output * axis.stride + tap * axis.dilation - axis.pad;
    return std::clamp<int64_t>(at, 0, axis.input - 1) * axis.input_step;
  };
  const int64_t first =
      first_plane + place(height, block.rows.begin, 0) + place(width, block.columns.begin, 0);
  const int64_t end = last_plane + place(height, block.rows.end() - 1, height.taps - 1) +
                      place(width, block.columns.end() - 1, width.taps - 1) + c.in_channels;
  return {static_cast<const char*>(call.input(first)), (end - first) * SizeOf(call.problem().type)};
}

inline Stretch GradientOf(const Call& call, const Correlation& c, const PixelBlock& block) {
  if (c.groups > 1 || (block.columns.size < c.axes[2].output && block.rows.size > 1)) return {};
  const int64_t first = c.OutputOffset(block.planes.begin, block.rows.begin, block.columns.begin);
  return {static_cast<const char*>(call.output(first)),
          block.pixels() * c.out_channels * SizeOf(call.problem().type)};
}

inline Stretch ShareOf(Stretch whole, int64_t index, int64_t count) {
  const int64_t bytes = whole.bytes / count;
  return {whole.data + index * bytes, bytes};
}

}  // namespace convxla::cpu

#endif  // OPS_CPU_AMX_STRETCHES_H_
