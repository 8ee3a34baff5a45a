// The kernels of the public ops.
#include "ops/bindings/tensorflow/conv_kernel.h"

#include "ops/engine/engine.h"
#include "tensorflow/core/util/determinism.h"
#include "tsl/platform/tensor_float_32_utils.h"
#include "xla/stream_executor/stream.h"
#include "xla/stream_executor/stream_executor.h"
#include "xla/tsl/platform/threadpool.h"

namespace convxla {

ConvKernel::ConvKernel(tf::OpKernelConstruction* context, Kind kind)
    : OpKernel(context), on_gpu_(context->device_type() == tf::DeviceType(tf::DEVICE_GPU)) {
  OP_REQUIRES_OK(context, AsStatus([&] { attributes_ = Attributes(context, kind); }));
}

void ConvKernel::Compute(tf::OpKernelContext* context) {
  const absl::Status status = AsStatus([&] { ComputeOrThrow(context); });
  if (!status.ok()) context->SetStatus(status);
}

void* ConvKernel::AllocateOutput(tf::OpKernelContext* context, const Shape& shape) {
  tf::TensorShape checked;
  Check(tf::TensorShape::BuildTensorShape(shape, &checked));
  tf::Tensor* output = nullptr;
  Check(context->allocate_output(0, checked, &output));
  return output->data();
}

void ConvKernel::Launch(tf::OpKernelContext* context, const Problem& problem,
                        const Operands& operands) const {
  // On GPU, memory that is freed is reused only by later work on the same stream.
  const Allocator allocator = [context](int64_t bytes) -> Memory {
    auto tensor = std::make_shared<tf::Tensor>();
    tf::AllocationAttributes attributes;
    attributes.retry_on_failure = false;
    if (!context->allocate_temp(tf::DT_UINT8, {bytes}, tensor.get(), {}, attributes).ok())
      return nullptr;
    return Memory(tensor, tensor->data());
  };
  const BackendConfig config{attributes_.algorithm,
                             attributes_.tensor_cores && tsl::tensor_float_32_execution_enabled(),
                             tf::OpDeterminismRequired()};
  if (on_gpu_) {
    stream_executor::Stream* stream = context->op_device_context()->stream();
    const auto active = stream->parent()->Activate();
    return Run(problem, operands, config,
               *MakeGpuDevice(stream->platform_specific_handle().stream, allocator));
  }
  const auto* workers = context->device()->tensorflow_cpu_worker_threads();
  const auto schedule = [pool = workers->workers](std::function<void()> task) {
    pool->Schedule(std::move(task));
  };
  Run(problem, operands, config, *MakeCpuDevice({workers->num_threads, schedule}, allocator));
}

namespace {

Shape ReadSizes(const tf::Tensor& tensor, const char* name) {
  Require(tensor.dims() == 1, name, " must be a vector, got shape ", ToShape(tensor.shape()));
  const auto read = [&](const auto* data) { return Shape(data, data + tensor.NumElements()); };
  return tensor.dtype() == tf::DT_INT32 ? read(static_cast<const int32_t*>(tensor.data()))
                                        : read(static_cast<const int64_t*>(tensor.data()));
}

class ForwardKernel : public ConvKernel {
 public:
  explicit ForwardKernel(tf::OpKernelConstruction* context) : ConvKernel(context, Kind::kForward) {}

  void ComputeOrThrow(tf::OpKernelContext* context) const override {
    const tf::Tensor &input = context->input(0), &filter = context->input(1);
    const Shape input_shape = ToShape(input.shape()), filter_shape = ToShape(filter.shape());
    const Problem problem = MakeProblem(Kind::kForward, attributes_.type, attributes_.geometry,
                                        input_shape, filter_shape);
    void* output =
        AllocateOutput(context, OutputShape(attributes_.geometry, input_shape, filter_shape));
    Launch(context, problem, {input.data(), filter.data(), output});
  }
};

class BackpropInputKernel : public ConvKernel {
 public:
  explicit BackpropInputKernel(tf::OpKernelConstruction* context)
      : ConvKernel(context, Kind::kBackwardInput) {}

  void ComputeOrThrow(tf::OpKernelContext* context) const override {
    const tf::Tensor &filter = context->input(1), &output = context->input(2);
    const Shape filter_shape = ToShape(filter.shape()), output_shape = ToShape(output.shape());
    const Shape input_shape =
        InputShape(attributes_.geometry, ReadSizes(context->input(0), "input_sizes"), filter_shape,
                   output_shape);
    const Problem problem =
        MakeProblem(Kind::kBackwardInput, attributes_.type, attributes_.geometry, input_shape,
                    filter_shape, &output_shape);
    Launch(context, problem, {AllocateOutput(context, input_shape), filter.data(), output.data()});
  }
};

class BackpropFilterKernel : public ConvKernel {
 public:
  explicit BackpropFilterKernel(tf::OpKernelConstruction* context)
      : ConvKernel(context, Kind::kBackwardFilter) {}

  void ComputeOrThrow(tf::OpKernelContext* context) const override {
    const tf::Tensor &input = context->input(0), &output = context->input(2);
    const Shape filter_shape = ReadSizes(context->input(1), "filter_sizes"),
                output_shape = ToShape(output.shape());
    const Problem problem =
        MakeProblem(Kind::kBackwardFilter, attributes_.type, attributes_.geometry,
                    ToShape(input.shape()), filter_shape, &output_shape);
    Launch(context, problem, {input.data(), AllocateOutput(context, filter_shape), output.data()});
  }
};

class FusedKernel : public ConvKernel {
 public:
  explicit FusedKernel(tf::OpKernelConstruction* context) : ConvKernel(context, Kind::kFused) {
    OP_REQUIRES_OK(context, AsStatus([&] { inputs_ = FusedInputs(context); }));
  }

  void ComputeOrThrow(tf::OpKernelContext* context) const override {
    const auto shape_of = [&](int index, const Shape& = {}) {
      return ToShape(context->input(index).shape());
    };
    const auto data = [&](int index) { return index < 0 ? nullptr : context->input(index).data(); };
    const Geometry& geometry = attributes_.geometry;
    const Shape input = shape_of(0), filter = shape_of(1),
                output = OutputShape(geometry, input, filter);
    const Problem problem =
        MakeProblem(Kind::kFused, attributes_.type, geometry, input, filter, nullptr,
                    inputs_.Complete(attributes_.epilogue, geometry, output, shape_of));
    const double side_scale = inputs_.side_scale < 0
                                  ? 1
                                  : LoadElement(data(inputs_.side_scale), problem.vector_type(), 0);
    Launch(context, problem,
           {data(0), data(1), AllocateOutput(context, output), data(inputs_.channel_scale),
            data(inputs_.bias), data(inputs_.side_input), inputs_.conv_scale,
            inputs_.side_input_scale * side_scale, attributes_.slope});
  }

 private:
  FusedInputs inputs_;
};

REGISTER_KERNEL_BUILDER(Name("ConvxlaConv").Device(tf::DEVICE_CPU), ForwardKernel);
REGISTER_KERNEL_BUILDER(Name("ConvxlaConvBackpropInput").Device(tf::DEVICE_CPU),
                        BackpropInputKernel);
REGISTER_KERNEL_BUILDER(Name("ConvxlaConvBackpropFilter").Device(tf::DEVICE_CPU),
                        BackpropFilterKernel);
REGISTER_KERNEL_BUILDER(Name("ConvxlaFusedConv").Device(tf::DEVICE_CPU), FusedKernel);

REGISTER_KERNEL_BUILDER(Name("ConvxlaFusedConv").Device(tf::DEVICE_GPU).HostMemory("side_scale"),
                        FusedKernel);

// cuDNN has no int32 convolution, so TensorFlow places that on the CPU.
#define CONVXLA_FLOATS \
  TypeConstraint("T", {tf::DT_FLOAT, tf::DT_DOUBLE, tf::DT_HALF, tf::DT_BFLOAT16})
REGISTER_KERNEL_BUILDER(Name("ConvxlaConv").Device(tf::DEVICE_GPU).CONVXLA_FLOATS, ForwardKernel);
REGISTER_KERNEL_BUILDER(Name("ConvxlaConvBackpropInput")
                            .Device(tf::DEVICE_GPU)
                            .CONVXLA_FLOATS.HostMemory("input_sizes"),
                        BackpropInputKernel);
REGISTER_KERNEL_BUILDER(Name("ConvxlaConvBackpropFilter")
                            .Device(tf::DEVICE_GPU)
                            .CONVXLA_FLOATS.HostMemory("filter_sizes"),
                        BackpropFilterKernel);

}  // namespace
}  // namespace convxla
