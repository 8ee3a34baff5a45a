#include "ops/gpu/cuda/cudnn_graph.h"

#include <functional>

#include "ops/core/error.h"

namespace convxla::gpu::cuda {
namespace {

enum TensorId : int64_t {
  kInput = 1,
  kFilter,
  kOutput,
  kChannelScale,
  kBias,
  kSideInput,
  kFirstVirtual
};
constexpr int64_t kAlignment = 16;

cudnnDataType_t ToCudnn(DType type) {
  constexpr cudnnDataType_t kTypes[] = {CUDNN_DATA_FLOAT,    CUDNN_DATA_DOUBLE, CUDNN_DATA_HALF,
                                        CUDNN_DATA_BFLOAT16, CUDNN_DATA_INT32,  CUDNN_DATA_INT8};
  return kTypes[static_cast<int>(type)];
}

class GraphBuilder {
 public:
  explicit GraphBuilder(const Problem& problem)
      : problem_(problem),
        first_axis_(problem.rank == 3 ? 0 : 1),  // cuDNN wants two or three spatial dimensions.
        sums_type_(problem.type == DType::kI8 ? DType::kI32 : problem.vector_type()) {}

  std::vector<Descriptor> Operations() {
    struct Step {
      cudnnPointwiseMode_t mode;
      std::optional<Descriptor> operand;
    };
    // In the order of cuDNN's own fused convolution, which has precompiled engines.
    std::vector<Step> steps;
    if (problem_.kind == Kind::kFused) {
      const Epilogue& epilogue = problem_.epilogue;
      const TensorShape vector = {{1, 1, 1, 1, problem_.out_channels}, {}, problem_.vector_type()};
      if (epilogue.channel_scale)
        steps.push_back({CUDNN_POINTWISE_MUL, Image(kChannelScale, vector)});
      if (epilogue.side_input)
        steps.push_back({CUDNN_POINTWISE_ADD, Image(kSideInput, problem_.side_input())});
      if (epilogue.bias) steps.push_back({CUDNN_POINTWISE_ADD, Image(kBias, vector)});
      if (epilogue.activation == Activation::kRelu) steps.push_back({CUDNN_POINTWISE_RELU_FWD});
    }
    const auto result = [&](size_t done) {
      TensorShape shape = problem_.output();
      if (done == steps.size()) return Image(kOutput, shape);
      shape.type = done == 0 ? sums_type_ : problem_.vector_type();
      return Image(kFirstVirtual + done, shape);
    };
    Descriptor value = result(0);
    std::vector<Descriptor> operations = {Convolution(value)};
    for (size_t i = 0; i < steps.size(); ++i) {
      const Descriptor next = result(i + 1);
      operations.push_back(Pointwise(steps[i].mode, value, steps[i].operand, next));
      value = next;
    }
    return operations;
  }

 private:
  // cuDNN's dimensions are [batch or output channel, channel, spatial...] whatever the layout. It
  // tells the layout from the strides, those of dimensions of size 1 included.
  Descriptor Tensor(int64_t id, DType type, int64_t outer, int64_t channels,
                    const int64_t* spatial) const {
    std::vector<int64_t> sizes = {outer, channels};
    sizes.insert(sizes.end(), spatial + first_axis_, spatial + 3);
    const bool channels_last = problem_.layout == Layout::kChannelsLast;
    std::vector<int64_t> strides(sizes.size());
    int64_t step = channels_last ? channels : 1;
    for (size_t i = sizes.size() - 1; i >= 2; step *= sizes[i--]) strides[i] = step;
    strides[1] = channels_last ? 1 : step;
    strides[0] = channels_last ? step : step * channels;
    return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .SetInts(CUDNN_ATTR_TENSOR_UNIQUE_ID, {id})
        .SetInts(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {kAlignment})
        .SetInts(CUDNN_ATTR_TENSOR_DIMENSIONS, sizes)
        .SetInts(CUDNN_ATTR_TENSOR_STRIDES, strides)
        .Set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, ToCudnn(type))
        .Set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, id >= kFirstVirtual)
        .Finalize("describing a tensor");
  }
  Descriptor Image(int64_t id, const TensorShape& shape) const {
    return Tensor(id, shape.type, shape.sizes[0], shape.sizes[4], &shape.sizes[1]);
  }

  Descriptor Geometry() const {
    const auto each = [&](int64_t Axis::* member) {
      std::vector<int64_t> values;
      for (int i = first_axis_; i < 3; ++i) values.push_back(problem_.axes[i].*member);
      return values;
    };
    return Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
        .Set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, ToCudnn(sums_type_))
        .Set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
        .SetInts(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {3 - first_axis_})
        .SetInts(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, each(&Axis::pad_low))
        .SetInts(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, each(&Axis::pad_high))
        .SetInts(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, each(&Axis::stride))
        .SetInts(CUDNN_ATTR_CONVOLUTION_DILATIONS, each(&Axis::dilation))
        .Finalize("describing the convolution");
  }

  Descriptor Convolution(const Descriptor& output) const {
    struct Names {
      cudnnBackendDescriptorType_t operation;
      Descriptor::Name input, filter, output, geometry, alpha, beta;
    };
#define CONVXLA_NAMES(operation, prefix, input, filter, output)   \
  {                                                               \
    CUDNN_BACKEND_OPERATION_CONVOLUTION_##operation##_DESCRIPTOR, \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_##input,      \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_##filter,     \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_##output,     \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_CONV_DESC,    \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_ALPHA,        \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_BETA          \
  }
    constexpr Names kNames[] = {CONVXLA_NAMES(FORWARD, FORWARD, X, W, Y),
                                CONVXLA_NAMES(BACKWARD_DATA, BWD_DATA, DX, W, DY),
                                CONVXLA_NAMES(BACKWARD_FILTER, BWD_FILTER, X, DW, DY)};
    const Names& names = kNames[problem_.is_forward() ? 0 : static_cast<int>(problem_.kind)];
    const Dims filter = problem_.filter().sizes;
    Descriptor operation(names.operation);
    operation.SetParts(names.input, {Image(kInput, problem_.input())})
        .SetParts(names.filter, {Tensor(kFilter, problem_.type, filter[4], filter[3], &filter[0])})
        .SetParts(names.output, {output})
        .SetParts(names.geometry, {Geometry()});
    if (problem_.type == DType::kF64) {
      operation.Set(names.alpha, CUDNN_TYPE_DOUBLE, 1.).Set(names.beta, CUDNN_TYPE_DOUBLE, 0.);
    } else {
      operation.Set(names.alpha, CUDNN_TYPE_FLOAT, 1.f).Set(names.beta, CUDNN_TYPE_FLOAT, 0.f);
    }
    return operation.Finalize("describing the operation");
  }

  Descriptor Pointwise(cudnnPointwiseMode_t mode, const Descriptor& value,
                       const std::optional<Descriptor>& operand, const Descriptor& result) const {
    Descriptor function(CUDNN_BACKEND_POINTWISE_DESCRIPTOR),
        operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    function.Set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
        .Set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, ToCudnn(problem_.vector_type()));
    if (!operand)
      function.Set(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION,
                   CUDNN_PROPAGATE_NAN);
    operation
        .SetParts(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR,
                  {function.Finalize("describing a pointwise function")})
        .SetParts(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, {value})
        .SetParts(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, {result});
    if (operand) operation.SetParts(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, {*operand});
    return operation.Finalize("describing a pointwise operation");
  }

  const Problem& problem_;
  int first_axis_;
  DType sums_type_;
};

}  // namespace

std::string GraphRefusal(const Problem& problem, const Resources& resources) {
  if (problem.type == DType::kI32) return "cuDNN has no int32 convolution";
  // As of 9.19 it has engines that accept this and give wrong results.
  if (problem.type == DType::kI8 && problem.layout != Layout::kChannelsLast)
    return "cuDNN is trusted with int8 only in NHWC";
  const Epilogue& epilogue = problem.epilogue;
  const bool bare = !epilogue.channel_scale && !epilogue.bias && !epilogue.side_input &&
                    epilogue.activation == Activation::kNone;
  if (problem.kind != Kind::kFused) return "";
  // A plan is reused between calls, so it can't hold numbers that may differ between them.
  if (resources.scaled) return "cuDNN's fused graph takes no scalar scales and no offset";
  if (epilogue.activation != Activation::kNone && epilogue.activation != Activation::kRelu)
    return "cuDNN's fused graph takes only relu";
  if (IsInteger(epilogue.out_type) && !(bare && epilogue.out_type == DType::kI32))
    return "cuDNN does not promise our rounding to integers";
  // cuDNN 9.4 crashes on it, and no later release is known to have the fix.
  if (problem.type == DType::kI8 && epilogue.activation == Activation::kRelu)
    return "cuDNN's fused graph is not trusted with int8 and relu";
  if (problem.type == DType::kI8 && !bare && GetCudnn().cudnnGetVersion() < 90500)
    return "fused int8 needs cuDNN 9.5";
  return "";
}

Descriptor BuildGraph(const Problem& problem, cudnnHandle_t handle) {
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.SetParts(CUDNN_ATTR_OPERATIONGRAPH_OPS, GraphBuilder(problem).Operations());
  if (handle) graph.Set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle);
  return graph.Finalize("describing the graph");
}

Descriptor BuildVariantPack(const Problem& problem, const Operands& operands, void* workspace) {
  std::vector<int64_t> ids;
  std::vector<void*> pointers;
  const auto bind = [&](bool used, TensorId id, void* pointer) {
    if (!used) return;
    Require(reinterpret_cast<uintptr_t>(pointer) % kAlignment == 0,
            "cuDNN needs tensors aligned to ", kAlignment, " bytes");
    ids.push_back(id);
    pointers.push_back(pointer);
  };
  const bool fused = problem.kind == Kind::kFused;
  bind(true, kInput, operands.input);
  bind(true, kFilter, operands.filter);
  bind(true, kOutput, operands.output);
  bind(fused && problem.epilogue.channel_scale, kChannelScale, operands.channel_scale);
  bind(fused && problem.epilogue.bias, kBias, operands.bias);
  bind(fused && problem.epilogue.side_input, kSideInput, operands.side_input);
  return Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
      .SetInts(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
      .Set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, pointers.size(),
           pointers.data())
      .Set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace)
      .Finalize("binding tensors");
}

}  // namespace convxla::gpu::cuda
