#include "ops/cpu/correlation.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ops/core/arithmetic.h"

namespace convxla::cpu {
namespace {

Correlation Forward(const Problem& problem) {
  const Dims in = problem.input().strides, out = problem.output().strides;
  const Dims filter = problem.filter().strides;
  Correlation c{};
  for (int i = 0; i < 3; ++i) {
    const Axis& axis = problem.axes[i];
    c.axes[i] = {
        axis.input,   axis.output(), axis.filter, axis.stride, axis.filter > 1 ? axis.dilation : 1,
        axis.pad_low, in[i + 1],     out[i + 1],  filter[i]};
  }
  c.batch = problem.batch;
  c.groups = problem.groups;
  c.in_channels = problem.group_in_channels();
  c.out_channels = problem.group_out_channels();
  c.input_image_step = in[0];
  c.input_channel_step = in[4];
  c.output_image_step = out[0];
  c.output_channel_step = out[4];
  c.filter_group_step = c.out_channels * filter[4];
  c.filter_in_step = filter[3];
  c.filter_out_step = filter[4];
  return c;
}

// Turns axis i of each correlation around, into one correlation for each phase.
std::vector<Correlation> SplitIntoPhases(const std::vector<Correlation>& correlations, int i) {
  std::vector<Correlation> phases;
  for (const Correlation& whole : correlations) {
    const CorrelationAxis& axis = whole.axes[i];
    const int64_t common = std::gcd(axis.stride, axis.dilation);
    const int64_t tap_step = axis.stride / common, dilation = axis.dilation / common;
    for (int64_t first_tap = 0; first_tap < std::min(tap_step, axis.taps); ++first_tap) {
      // Output x reaches input x * stride + reach through the phase's first tap.
      const int64_t reach = first_tap * axis.dilation - axis.pad;
      const int64_t shift = FloorDiv(reach, axis.stride), start = reach - shift * axis.stride;
      if (start >= axis.input) continue;
      const int64_t taps = CeilDiv(axis.taps - first_tap, tap_step);
      const int64_t count = CeilDiv(axis.input - start, axis.stride);
      Correlation phase = whole;
      phase.axes[i] = {axis.output,
                       count,
                       taps,
                       1,
                       taps > 1 ? dilation : 1,
                       (taps - 1) * dilation + shift,
                       axis.output_step,
                       count > 1 ? axis.input_step * axis.stride : 0,
                       taps > 1 ? -axis.filter_step * tap_step : 0};
      phase.output_origin += start * axis.input_step;
      phase.filter_origin += (first_tap + (taps - 1) * tap_step) * axis.filter_step;
      phases.push_back(phase);
    }
  }
  return phases;
}

}  // namespace

std::vector<Correlation> Correlations(const Problem& problem) {
  Correlation c = Forward(problem);
  if (problem.kind != Kind::kBackwardInput) return {c};
  std::swap(c.in_channels, c.out_channels);
  std::swap(c.input_image_step, c.output_image_step);
  std::swap(c.input_channel_step, c.output_channel_step);
  std::swap(c.filter_in_step, c.filter_out_step);
  return SplitIntoPhases(SplitIntoPhases(SplitIntoPhases({c}, 0), 1), 2);
}

}  // namespace convxla::cpu
