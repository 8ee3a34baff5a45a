#include "ops/cuda/kernel_arguments.h"

#include <algorithm>

namespace convxla::cuda {
namespace {

static_assert(kernels::kBF16 == static_cast<int>(DType::kBF16) &&
              kernels::kI8 == static_cast<int>(DType::kI8) &&
              kernels::kElu == static_cast<int>(Activation::kElu) &&
              kernels::kBackwardFilter == static_cast<int>(Kind::kBackwardFilter));

using Order = std::array<int, 5>;

kernels::Tensor ToTensor(const TensorShape& shape, const void* data,
                         const Order& order = {0, 1, 2, 3, 4}) {
  kernels::Tensor tensor{const_cast<void*>(data), {}, {}, static_cast<int>(shape.type)};
  for (int i = 0; i < 5; ++i) {
    tensor.sizes[i] = shape.sizes[order[i]];
    tensor.strides[i] = shape.strides[order[i]];
  }
  return tensor;
}

}  // namespace

kernels::CopyArguments ArgumentsOfCopy(const Copy& copy, const void* from, void* to) {
  Order order = {0, 1, 2, 3, 4};
  std::stable_sort(order.begin(), order.end(),
                   [&](int a, int b) { return copy.to.strides[a] > copy.to.strides[b]; });
  kernels::CopyArguments arguments{copy.to.elements(), ToTensor(copy.from, from, order),
                                   ToTensor(copy.to, to, order)};
  for (int i = 0; i < 5; ++i) arguments.offset[i] = copy.offset[order[i]];
  return arguments;
}

kernels::EpilogueArguments ArgumentsOfEpilogue(const Problem& problem, const void* sums,
                                               DType sums_type, const Operands& operands) {
  const Epilogue& epilogue = problem.epilogue;
  const TensorShape output = problem.output();
  return {output.elements(),
          sums,
          epilogue.channel_scale ? operands.channel_scale : nullptr,
          epilogue.bias ? operands.bias : nullptr,
          epilogue.side_input ? operands.side_input : nullptr,
          operands.output,
          output.strides[4],
          output.sizes[4],
          operands.scale,
          operands.side_scale,
          operands.slope,
          static_cast<int>(sums_type),
          static_cast<int>(problem.vector_type()),
          static_cast<int>(epilogue.side_type),
          static_cast<int>(output.type),
          static_cast<int>(epilogue.activation),
          epilogue.rounding == Rounding::kTruncate};
}

kernels::ConvolutionArguments ArgumentsOfConvolution(const Problem& problem,
                                                     const Operands& operands) {
  kernels::ConvolutionArguments arguments{
      problem.result().elements(), ToTensor(problem.input(), operands.input),
      ToTensor(problem.filter(), operands.filter), ToTensor(problem.output(), operands.output)};
  for (int i = 0; i < 3; ++i) {
    arguments.stride[i] = problem.axes[i].stride;
    arguments.dilation[i] = problem.axes[i].dilation;
    arguments.pad[i] = problem.axes[i].pad_low;
  }
  arguments.kind = problem.is_forward() ? int{kernels::kForward} : static_cast<int>(problem.kind);
  arguments.fused = problem.kind == Kind::kFused;
  arguments.epilogue = ArgumentsOfEpilogue(problem, nullptr, problem.type, operands);
  return arguments;
}

}  // namespace convxla::cuda
