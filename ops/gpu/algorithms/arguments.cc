#include "ops/gpu/algorithms/arguments.h"

#include <algorithm>

#include "ops/core/error.h"

namespace convxla::gpu {

static_assert(kernels::kBF16 == static_cast<int>(DType::kBF16) &&
              kernels::kI8 == static_cast<int>(DType::kI8) &&
              kernels::kTanh == static_cast<int>(Activation::kTanh) &&
              kernels::kTanh + 1 == std::size(kActivationOperations) &&
              kernels::kBackwardFilter == static_cast<int>(Kind::kBackwardFilter));

std::string SmallImageRefusal(const Problem& problem) {
  if (problem.rank == 3) return "takes one or two spatial dimensions";
  bool small = std::max({problem.input().elements(), problem.filter().elements(),
                         problem.output().elements()}) < kMostElements &&
               std::max(problem.in_channels, problem.out_channels) < 1 << 18;
  for (const Axis& axis : problem.axes) {
    small &= axis.input + axis.pad_low + axis.pad_high < 1 << 28 &&
             std::max(axis.stride, axis.dilation) < 1 << 16;
  }
  return small ? "" : "is too large to index in 32 bits";
}

bool IsAligned(const Operands& o) {
  uintptr_t bits = reinterpret_cast<uintptr_t>(o.offset);
  for (const void* tensor : {o.input, o.filter, o.output, o.channel_scale, o.bias, o.side_input})
    bits |= reinterpret_cast<uintptr_t>(tensor);
  return bits % 16 == 0;
}

void RequireAligned(const Operands& operands) {
  Require(IsAligned(operands), "on a GPU, tensors must be aligned to 16 bytes");
}

kernels::Divisor MakeDivisor(int64_t value) {
  const uint64_t divisor = std::max<int64_t>(value, 1);
  unsigned shift = 31;
  while (uint64_t{1} << (shift - 31) < divisor) ++shift;
  return {static_cast<int>(value),
          static_cast<unsigned>(((uint64_t{1} << shift) + divisor - 1) / divisor), shift};
}

kernels::Tensor ToTensor(const TensorShape& shape, const void* data,
                         const std::array<int, 5>& order) {
  kernels::Tensor tensor{const_cast<void*>(data), {}, {}, static_cast<int>(shape.type)};
  for (int i = 0; i < 5; ++i) {
    tensor.sizes[i] = shape.sizes[order[i]];
    tensor.strides[i] = shape.strides[order[i]];
  }
  return tensor;
}

kernels::EpilogueArguments ArgumentsOfParts(const Problem& problem, void* parts) {
  const TensorShape result = problem.result();
  kernels::EpilogueArguments arguments{};
  arguments.count = result.elements();
  arguments.output = parts;
  arguments.channel_stride = result.strides[4];
  arguments.channels = result.sizes[4];
  arguments.scale = 1;
  return arguments;
}

kernels::EpilogueArguments ArgumentsOfResult(const Problem& problem, const Operands& operands) {
  kernels::EpilogueArguments arguments = ArgumentsOfParts(problem, operands.result(problem.kind));
  arguments.out_type = static_cast<int>(problem.result().type);
  if (problem.kind != Kind::kFused) return arguments;
  const Epilogue& epilogue = problem.epilogue;
  arguments.offset = operands.offset;
  if (epilogue.channel_scale) arguments.channel_scale = operands.channel_scale;
  if (epilogue.bias) arguments.bias = operands.bias;
  if (epilogue.side_input) arguments.side_input = operands.side_input;
  arguments.scale = operands.scale;
  arguments.side_scale = operands.side_scale;
  arguments.slope = operands.slope;
  arguments.vector_type = static_cast<int>(problem.vector_type());
  arguments.side_type = static_cast<int>(epilogue.side_type);
  arguments.activation = static_cast<int>(epilogue.activation);
  arguments.truncate = epilogue.rounding == Rounding::kTruncate;
  return arguments;
}

}  // namespace convxla::gpu
