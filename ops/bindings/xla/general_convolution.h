// XLA has one convolution instruction, and writes gradients with it too. This recovers which of
// the engine's problems an instruction can be.
#ifndef OPS_BINDINGS_XLA_GENERAL_CONVOLUTION_H_
#define OPS_BINDINGS_XLA_GENERAL_CONVOLUTION_H_

#include <optional>
#include <vector>

#include "ops/core/problem.h"

namespace convxla {

struct GeneralAxis {
  int64_t input, kernel, output;
  int64_t stride, pad_low, pad_high, input_dilation, window_dilation;
  bool window_reversal;
  bool kernel_is_reversed;  // It comes from a reverse instruction along this axis.
};

struct GeneralConvolution {
  DType type;
  int64_t input_batch, input_features, output_features;
  int64_t feature_groups, batch_groups;
  std::vector<GeneralAxis> axes;
  bool kernel_is_constant;
};

// Each gives nothing if the convolution does not have that form.

// The instruction's input is the output's gradient, and its kernel the filter, reversed and with
// its features swapped.
std::optional<Problem> AsBackwardInput(const GeneralConvolution& convolution);
// Batch and features have swapped roles, and the kernel is the output's gradient.
std::optional<Problem> AsBackwardFilter(const GeneralConvolution& convolution);
// Once the input is dilated, cut by any negative padding, and has its batch groups moved into its
// features, and a reversed window is applied to the kernel.
std::optional<Problem> AsForward(const GeneralConvolution& convolution);

}  // namespace convxla

#endif  // OPS_BINDINGS_XLA_GENERAL_CONVOLUTION_H_
