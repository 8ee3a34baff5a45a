// The kernels of the public ops.
#include <optional>

#include "ops/bindings/tensorflow/gpu_support.h"
#include "ops/bindings/tensorflow/planning_kernel.h"
#include "ops/engine/engine.h"
#include "tensorflow/core/util/determinism.h"
#include "tsl/platform/tensor_float_32_utils.h"

namespace convxla {
namespace {

// The input of a gradient that holds the sizes of its result, or -1.
int SizesInput(Kind kind) {
  return kind == Kind::kBackwardInput ? 0 : kind == Kind::kBackwardFilter ? 1 : -1;
}

class ConvKernel : public PlanningKernel {
 public:
  ConvKernel(tf::OpKernelConstruction* context, Kind kind) : PlanningKernel(context) {
    OP_REQUIRES_OK(context, AsStatus([&] { attributes_ = Attributes(context, kind); }));
    if (const int at = SizesInput(kind); at >= 0)
      sizes_inputs_ = {{at, at ? "filter_sizes" : "input_sizes"}};
  }

 protected:
  struct WithPrimitive : Planned {
    WithPrimitive(const Problem& problem, const Shape& shape, Timing timing)
        : primitive(problem, timing) {
      Check(tf::TensorShape::BuildTensorShape(shape, &result));
    }
    mutable Primitive primitive;
  };
  static Primitive& PrimitiveOf(const Planned& planned) {
    return static_cast<const WithPrimitive&>(planned).primitive;
  }

  void Launch(tf::OpKernelContext* context, Primitive& primitive, const Operands& operands) {
    const BackendConfig config{attributes_.algorithm,
                               attributes_.tensor_cores && tsl::tensor_float_32_execution_enabled(),
                               tf::OpDeterminismRequired()};
    const bool reads_filter = primitive.problem().kind != Kind::kBackwardFilter;
    const auto keeping = reads_filter ? KeepingOf(context, 1) : std::nullopt;
    primitive.Run(operands, config, *DeviceOf(context), nullptr, keeping ? &*keeping : nullptr);
  }

  Attributes attributes_;
};

// Its inputs are the input, the filter and out_backprop; a gradient has sizes in its result's
// place.
template <Kind kKind>
class BareKernel : public ConvKernel {
 public:
  explicit BareKernel(tf::OpKernelConstruction* context) : ConvKernel(context, kKind) {}

  std::shared_ptr<Planned> Plan(tf::OpKernelContext* context, Timing timing) override {
    const Geometry& geometry = attributes_.geometry;
    const int sizes_at = SizesInput(kKind);
    Shape shapes[3];
    for (int i = 0; i < context->num_inputs(); ++i) shapes[i] = ShapeOrSizes(context, i);
    auto& [input, filter, output] = shapes;
    attributes_.RequireBatches(kKind == Kind::kBackwardInput ? output : input);
    if (kKind == Kind::kBackwardInput) input = InputShape(geometry, input, filter, output);
    const Problem problem = MakeProblem(kKind, attributes_.type, geometry, input, filter,
                                        sizes_at < 0 ? nullptr : &output);
    return std::make_shared<WithPrimitive>(
        problem, sizes_at < 0 ? OutputShape(geometry, input, filter) : shapes[sizes_at], timing);
  }

  void Run(tf::OpKernelContext* context, const Planned& planned) override {
    void* const result = AllocateResult(context, planned);
    const int result_at = kKind == Kind::kForward ? 2 : SizesInput(kKind);
    const auto data = [&](int i) { return i == result_at ? result : context->input(i).data(); };
    Launch(context, PrimitiveOf(planned), {data(0), data(1), data(2)});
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

  std::shared_ptr<Planned> Plan(tf::OpKernelContext* context, Timing timing) override {
    const auto shape_of = [&](int index, const Shape& = {}) {
      return ToShape(context->input(index).shape());
    };
    const Geometry& geometry = attributes_.geometry;
    const Shape input = shape_of(0), filter = shape_of(1),
                output = OutputShape(geometry, input, filter);
    const Problem problem =
        MakeProblem(Kind::kFused, attributes_.type, geometry, input, filter, nullptr,
                    inputs_.Complete(attributes_.epilogue, geometry, output, shape_of));
    return std::make_shared<WithPrimitive>(problem, output, timing);
  }

  void Run(tf::OpKernelContext* context, const Planned& planned) override {
    void* const result = AllocateResult(context, planned);
    const auto data = [&](int index) { return index < 0 ? nullptr : context->input(index).data(); };
    const DType vectors = PrimitiveOf(planned).problem().vector_type();
    const double side_scale =
        inputs_.side_scale < 0 ? 1 : LoadElement(data(inputs_.side_scale), vectors, 0);
    Launch(context, PrimitiveOf(planned),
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

CONVXLA_GPU_KERNEL("ConvxlaFusedConv", FusedKernel, .HostMemory("side_scale"));

// cuDNN has no int32 convolution, so TensorFlow places that on the CPU.
#define CONVXLA_FLOATS \
  TypeConstraint("T", {tf::DT_FLOAT, tf::DT_DOUBLE, tf::DT_HALF, tf::DT_BFLOAT16})
CONVXLA_GPU_KERNEL("ConvxlaConv", ForwardKernel, .CONVXLA_FLOATS);
CONVXLA_GPU_KERNEL("ConvxlaConvBackpropInput", BackpropInputKernel,
                   .CONVXLA_FLOATS.HostMemory("input_sizes"));
CONVXLA_GPU_KERNEL("ConvxlaConvBackpropFilter", BackpropFilterKernel,
                   .CONVXLA_FLOATS.HostMemory("filter_sizes"));

}  // namespace
}  // namespace convxla
