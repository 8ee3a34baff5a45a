#include "ops/bindings/xla/general_convolution.h"

#include <algorithm>

#include "ops/core/error.h"

namespace convxla {
namespace {

template <class Predicate>
bool All(const GeneralConvolution& convolution, Predicate predicate) {
  return std::all_of(convolution.axes.begin(), convolution.axes.end(), predicate);
}

// Any high padding in a range as long as the stride gives `output` outputs. The one closest to the
// low padding is the likeliest to be symmetric.
Axis WithHighPadding(Axis axis, int64_t output) {
  const int64_t least = (output - 1) * axis.stride + axis.filter - axis.input - axis.pad_low;
  axis.pad_high = std::clamp(axis.pad_low, least, least + axis.stride - 1);
  return axis;
}

// Nothing if the problem is empty or not valid, as with a negative padding.
template <class ToAxis>
std::optional<Problem> Assemble(const GeneralConvolution& convolution, Kind kind, int64_t batch,
                                int64_t in_channels, int64_t out_channels, int64_t groups,
                                ToAxis to_axis) {
  const int rank = convolution.axes.size();
  if (rank > 3 ||
      !All(convolution, [](auto& a) { return a.input > 0 && a.kernel > 0 && a.output > 0; }))
    return std::nullopt;
  Problem problem{kind,
                  convolution.type,
                  Layout::kChannelsLast,
                  FilterLayout::kHWIO,
                  std::max(rank, 1),
                  batch,
                  in_channels,
                  out_channels,
                  groups};
  for (int i = 0; i < rank; ++i) problem.axes[3 - rank + i] = to_axis(convolution.axes[i]);
  if (problem.type == DType::kI8 && kind == Kind::kForward) {
    problem.kind = Kind::kFused;
    problem.epilogue.out_type = DType::kI32;
  }
  if (!Guarded([&] { problem.Validate(); }, [](auto, auto) {}) || problem.is_empty())
    return std::nullopt;
  return problem;
}

}  // namespace

std::optional<Problem> AsBackwardInput(const GeneralConvolution& c) {
  const bool pointwise = All(c, [](auto& a) { return a.kernel == 1; });
  const bool reversed =
      !pointwise && All(c, [](auto& a) { return a.kernel_is_reversed || a.kernel == 1; });
  const bool dilated = !All(c, [](auto& a) { return a.input_dilation == 1; });
  const bool plain_window =
      All(c, [](auto& a) { return a.stride == 1 && a.window_dilation == 1 && !a.window_reversal; });
  if (c.batch_groups != 1 || !plain_window ||
      !(reversed || (dilated && (pointwise || c.kernel_is_constant))))
    return std::nullopt;
  return Assemble(c, Kind::kBackwardInput, c.input_batch, c.output_features, c.input_features,
                  c.feature_groups, [](const GeneralAxis& a) {
                    return WithHighPadding(
                        {a.output, a.kernel, a.input_dilation, 1, a.kernel - 1 - a.pad_low},
                        a.input);
                  });
}

std::optional<Problem> AsBackwardFilter(const GeneralConvolution& c) {
  const bool plain_input =
      All(c, [](auto& a) { return a.stride == 1 && a.input_dilation == 1 && !a.window_reversal; });
  const bool dilated = !All(c, [](auto& a) { return a.window_dilation == 1; });
  if (c.feature_groups != 1 || c.axes.empty() || !plain_input ||
      !(dilated || c.axes[0].kernel > c.axes[0].output))
    return std::nullopt;
  return Assemble(c, Kind::kBackwardFilter, c.input_features, c.input_batch, c.output_features,
                  c.batch_groups, [](const GeneralAxis& a) {
                    return WithHighPadding({a.input, a.output, a.window_dilation, 1, a.pad_low},
                                           a.kernel);
                  });
}

std::optional<Problem> AsForward(const GeneralConvolution& c) {
  const bool straight = All(c, [](auto& a) { return !a.window_reversal; });
  if (!straight && !(c.axes.size() == 2 && All(c, [](auto& a) { return a.window_reversal; })))
    return std::nullopt;
  return Assemble(
      c, Kind::kForward, c.input_batch / c.batch_groups, c.input_features * c.batch_groups,
      c.output_features, c.feature_groups * c.batch_groups, [](const GeneralAxis& a) {
        const int64_t cut = std::min<int64_t>(a.pad_low, 0) + std::min<int64_t>(a.pad_high, 0);
        return Axis{(a.input - 1) * a.input_dilation + 1 + cut,
                    a.kernel,
                    a.stride,
                    a.window_dilation,
                    std::max<int64_t>(a.pad_low, 0),
                    std::max<int64_t>(a.pad_high, 0)};
      });
}

}  // namespace convxla
