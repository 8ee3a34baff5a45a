// The form in which CPU algorithms see a problem.
#ifndef OPS_CPU_CORRELATION_H_
#define OPS_CPU_CORRELATION_H_

#include <array>
#include <vector>

#include "ops/core/problem.h"

namespace convxla::cpu {

struct CorrelationAxis {
  int64_t input, output, taps;
  int64_t stride, dilation;
  int64_t pad;                                   // On the low side; may be negative.
  int64_t input_step, output_step, filter_step;  // In memory.

  // For the outputs from `begin` to `end`, or for all.
  bool reads_padding(int64_t begin, int64_t end) const {
    return begin * stride < pad || (end - 1) * stride + (taps - 1) * dilation - pad >= input;
  }
  bool reads_padding() const { return reads_padding(0, output); }
};

// output[n, x, g, k] = sum over t, c of input[n, x * stride + t * dilation - pad, g, c] *
// filter[t, g, c, k], on views of the problem's tensors. Channel counts are those of one group.
struct Correlation {
  std::array<CorrelationAxis, 3> axes;  // Depth, height, width.
  int64_t batch, groups, in_channels, out_channels;
  int64_t input_image_step, input_channel_step;
  int64_t output_origin, output_image_step, output_channel_step;
  int64_t filter_origin, filter_group_step, filter_in_step, filter_out_step;

  int64_t taps() const { return axes[0].taps * axes[1].taps * axes[2].taps; }
  // A plane is one depth of one image of the output.
  int64_t planes() const { return batch * axes[0].output; }
  int64_t pixels() const { return planes() * axes[1].output * axes[2].output; }
  bool reads_padding() const {
    return axes[0].reads_padding() || axes[1].reads_padding() || axes[2].reads_padding();
  }

  int64_t OutputOffset(int64_t plane, int64_t row, int64_t column) const {
    return output_origin + plane / axes[0].output * output_image_step +
           plane % axes[0].output * axes[0].output_step + row * axes[1].output_step +
           column * axes[2].output_step;
  }
  // Where the input that a depth tap of a plane sees begins, or -1 if that is padding.
  int64_t InputPlaneOffset(int64_t plane, int64_t tap) const {
    const CorrelationAxis& depth = axes[0];
    const int64_t at = plane % depth.output * depth.stride + tap * depth.dilation - depth.pad;
    if (at < 0 || at >= depth.input) return -1;
    return plane / depth.output * input_image_step + at * depth.input_step;
  }
  // Taps are numbered with the width innermost.
  int64_t FilterOffset(int64_t group, int64_t tap, int64_t in, int64_t out) const {
    const int64_t row = tap / axes[2].taps;
    return filter_origin + group * filter_group_step + row / axes[1].taps * axes[0].filter_step +
           row % axes[1].taps * axes[1].filter_step + tap % axes[2].taps * axes[2].filter_step +
           in * filter_in_step + out * filter_out_step;
  }
};

// A forward problem or a filter gradient is one correlation. An input gradient is one for each
// phase of the stride that any tap reaches, so no work goes into inserted zeros: it reads the
// output's gradient through some of the taps, reversed, and writes every stride-th pixel.
std::vector<Correlation> Correlations(const Problem& problem);

}  // namespace convxla::cpu

#endif  // OPS_CPU_CORRELATION_H_
