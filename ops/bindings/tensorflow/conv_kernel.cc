// The kernels of the public ops.
#include "ops/bindings/tensorflow/conv_kernel.h"

#include <optional>

#include "ops/bindings/tensorflow/filter_sources.h"
#include "ops/engine/engine.h"
#include "tensorflow/core/util/determinism.h"
#include "tsl/platform/tensor_float_32_utils.h"
#include "xla/stream_executor/stream.h"
#include "xla/stream_executor/stream_executor.h"
#include "xla/tsl/platform/threadpool.h"

namespace convxla {
namespace {

// On GPU, memory that is freed is reused only by later work on the same stream.
Allocator AllocatorOf(tf::OpKernelContext* context) {
  return [context](int64_t bytes) -> Memory {
    auto tensor = std::make_shared<tf::Tensor>();
    tf::AllocationAttributes attributes;
    attributes.retry_on_failure = false;
    if (!context->allocate_temp(tf::DT_UINT8, {bytes}, tensor.get(), {}, attributes).ok())
      return nullptr;
    return Memory(tensor, tensor->data());
  };
}

std::unique_ptr<Device> CpuDeviceOf(tf::OpKernelContext* context) {
  const auto* workers = context->device()->tensorflow_cpu_worker_threads();
  const auto schedule = [pool = workers->workers](std::function<void()> task) {
    pool->Schedule(std::move(task));
  };
  return MakeCpuDevice({workers->num_threads, schedule}, AllocatorOf(context));
}

// The input of a gradient that holds the sizes of its result, or -1.
int SizesInput(Kind kind) {
  return kind == Kind::kBackwardInput ? 0 : kind == Kind::kBackwardFilter ? 1 : -1;
}

template <class Sizes>
void AppendSizes(const tf::Tensor& tensor, const char* name, Sizes& sizes) {
  if (tensor.dims() != 1) {
    Fail(ErrorCode::kInvalidArgument, name, " must be a vector, got shape ",
         ToShape(tensor.shape()));
  }
  const auto append = [&](const auto* data) {
    sizes.insert(sizes.end(), data, data + tensor.NumElements());
  };
  if (tensor.dtype() == tf::DT_INT32) return append(static_cast<const int32_t*>(tensor.data()));
  append(static_cast<const int64_t*>(tensor.data()));
}

}  // namespace

ConvKernel::ConvKernel(tf::OpKernelConstruction* context, Kind kind)
    : OpKernel(context),
      kind_(kind),
      on_gpu_(context->device_type() == tf::DeviceType(tf::DEVICE_GPU)) {
  OP_REQUIRES_OK(context, AsStatus([&] { attributes_ = Attributes(context, kind); }));
  tf::TryGetNodeAttr(def(), kTrainsAttribute, &trains_);
  tf::TryGetNodeAttr(def(), kKnownSourceAttribute, &known_filter_source_);
}

void ConvKernel::Compute(tf::OpKernelContext* context) {
  const absl::Status status = AsStatus([&] {
    const std::shared_ptr<const Planned> planned = PlannedFor(context);
    tf::Tensor* result = nullptr;
    Check(context->allocate_output(0, planned->result, &result));
    Run(context, *planned, result->data());
  });
  if (!status.ok()) context->SetStatus(status);
}

std::shared_ptr<const ConvKernel::Planned> ConvKernel::PlannedFor(tf::OpKernelContext* context) {
  Key key;
  for (int i = 0; i < context->num_inputs(); ++i) {
    const tf::Tensor& input = context->input(i);
    key.push_back(input.dims());
    for (int dimension = 0; dimension < input.dims(); ++dimension)
      key.push_back(input.dim_size(dimension));
    if (i == SizesInput(kind_)) AppendSizes(input, i ? "filter_sizes" : "input_sizes", key);
  }
  const std::lock_guard<std::mutex> lock(mutex_);
  if (const auto* known = planned_.Find(key)) return *known;
  return planned_.Insert(key, Plan(context));
}

std::shared_ptr<ConvKernel::Planned> ConvKernel::Complete(std::shared_ptr<Planned> planned,
                                                          const Problem& problem,
                                                          const Shape& result) {
  Check(tf::TensorShape::BuildTensorShape(result, &planned->result));
  planned->primitive =
      std::make_unique<Primitive>(problem, Primitive::Options{std::exchange(has_planned_, true)});
  return planned;
}

void ConvKernel::Launch(tf::OpKernelContext* context, const Planned& planned,
                        const Operands& operands) {
  const BackendConfig config{attributes_.algorithm,
                             attributes_.tensor_cores && tsl::tensor_float_32_execution_enabled(),
                             tf::OpDeterminismRequired()};
  std::optional<Primitive::Keeping> keeping;
  if (kind_ != Kind::kBackwardFilter && !trains_) {
    if (const auto buffer = TrustedBuffer(context->input(1), known_filter_source_))
      keeping.emplace(Primitive::Keeping{filters_, *buffer});
  }
  const auto run = [&](Device& device) {
    planned.primitive->Run(operands, config, device, nullptr, keeping ? &*keeping : nullptr);
  };
  if (!on_gpu_) return run(*CpuDeviceOf(context));
  stream_executor::Stream* stream = context->op_device_context()->stream();
  const auto active = stream->parent()->Activate();
  run(*MakeGpuDevice(stream->platform_specific_handle().stream, AllocatorOf(context)));
}

namespace {

// Its inputs are the input, the filter and out_backprop; a gradient has sizes in its result's
// place.
template <Kind kKind>
class BareKernel : public ConvKernel {
 public:
  explicit BareKernel(tf::OpKernelConstruction* context) : ConvKernel(context, kKind) {}

  std::shared_ptr<Planned> Plan(tf::OpKernelContext* context) override {
    const Geometry& geometry = attributes_.geometry;
    const int sizes_at = SizesInput(kKind);
    Shape shapes[3];
    for (int i = 0; i < context->num_inputs(); ++i) {
      if (i == sizes_at) {
        AppendSizes(context->input(i), "sizes", shapes[i]);
      } else {
        shapes[i] = ToShape(context->input(i).shape());
      }
    }
    auto& [input, filter, output] = shapes;
    if (kKind == Kind::kBackwardInput) input = InputShape(geometry, input, filter, output);
    const Problem problem = MakeProblem(kKind, attributes_.type, geometry, input, filter,
                                        sizes_at < 0 ? nullptr : &output);
    return Complete(std::make_shared<Planned>(), problem,
                    sizes_at < 0 ? OutputShape(geometry, input, filter) : shapes[sizes_at]);
  }

  void Run(tf::OpKernelContext* context, const Planned& planned, void* result) override {
    const int result_at = kKind == Kind::kForward ? 2 : SizesInput(kKind);
    const auto data = [&](int i) { return i == result_at ? result : context->input(i).data(); };
    Launch(context, planned, {data(0), data(1), data(2)});
  }
};
using ForwardKernel = BareKernel<Kind::kForward>;
using BackpropInputKernel = BareKernel<Kind::kBackwardInput>;
using BackpropFilterKernel = BareKernel<Kind::kBackwardFilter>;

class FusedKernel : public ConvKernel {
 public:
  explicit FusedKernel(tf::OpKernelConstruction* context) : ConvKernel(context, Kind::kFused) {
    OP_REQUIRES_OK(context, AsStatus([&] { inputs_ = FusedInputs(context); }));
  }

  std::shared_ptr<Planned> Plan(tf::OpKernelContext* context) override {
    const auto shape_of = [&](int index, const Shape& = {}) {
      return ToShape(context->input(index).shape());
    };
    const Geometry& geometry = attributes_.geometry;
    const Shape input = shape_of(0), filter = shape_of(1),
                output = OutputShape(geometry, input, filter);
    const Problem problem =
        MakeProblem(Kind::kFused, attributes_.type, geometry, input, filter, nullptr,
                    inputs_.Complete(attributes_.epilogue, geometry, output, shape_of));
    return Complete(std::make_shared<Planned>(), problem, output);
  }

  void Run(tf::OpKernelContext* context, const Planned& planned, void* result) override {
    const auto data = [&](int index) { return index < 0 ? nullptr : context->input(index).data(); };
    const DType vectors = planned.primitive->problem().vector_type();
    const double side_scale =
        inputs_.side_scale < 0 ? 1 : LoadElement(data(inputs_.side_scale), vectors, 0);
    Launch(context, planned,
           {data(0), data(1), result, data(inputs_.channel_scale), data(inputs_.bias),
            data(inputs_.side_input), inputs_.conv_scale, inputs_.side_input_scale * side_scale,
            attributes_.slope});
  }

 private:
  FusedInputs inputs_;
};

// An op, because only a kernel is handed TensorFlow's thread pool.
class TimePostponedKernel : public tf::OpKernel {
 public:
  using OpKernel::OpKernel;
  void Compute(tf::OpKernelContext* context) override {
    OP_REQUIRES_OK(context, AsStatus([&] { TimePostponed(*CpuDeviceOf(context)); }));
  }
};
REGISTER_KERNEL_BUILDER(Name("ConvxlaTimePostponed").Device(tf::DEVICE_CPU), TimePostponedKernel);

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
