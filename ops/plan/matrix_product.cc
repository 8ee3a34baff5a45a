#include "ops/plan/matrix_product.h"

#include "ops/core/environment.h"

namespace convxla {

std::optional<Problem> AsMatrixProduct(const Problem& problem) {
  static const bool pointwise_allowed =
      !EnvironmentFlag("TF_CUDNN_DISABLE_CONV_1X1_OPTIMIZATION", false);
  if (problem.groups != 1 || problem.layout != Layout::kChannelsLast) return std::nullopt;
  bool pointwise = pointwise_allowed, whole_image = true;
  for (const Axis& axis : problem.axes) {
    if (axis.pad_low || axis.pad_high) return std::nullopt;
    pointwise &= axis.filter == 1 && axis.stride == 1;
    whole_image &= axis.filter == axis.input && axis.window() == axis.filter;
  }
  if (!pointwise && !whole_image) return std::nullopt;
  Problem product = problem;
  product.rank = 1;
  product.batch = 1;
  product.in_channels = problem.in_channels * problem.taps();
  product.axes = {};
  product.axes[2].input = problem.output_pixels();
  return product;
}

ColumnMajorGemm GemmArguments(const Problem& product, const Operands& operands) {
  // A row-major matrix is its own transpose in column-major, so the input is [in x rows], the
  // filter [out x in] and the output [out x rows].
  const int64_t rows = product.axes[2].input, in = product.in_channels, out = product.out_channels;
  void *const x = operands.input, *const w = operands.filter, *const y = operands.output;
  if (product.is_forward()) return {false, false, out, rows, in, w, out, x, in, y, out};
  if (product.kind == Kind::kBackwardInput) {
    return {true, false, in, rows, out, w, out, y, out, x, in};
  }
  return {false, true, out, in, rows, y, out, x, in, w, out};
}

}  // namespace convxla
