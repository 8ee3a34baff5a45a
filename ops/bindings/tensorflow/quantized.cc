#include "ops/bindings/tensorflow/quantized.h"

#include "ops/bindings/tensorflow/planning_kernel.h"
#include "ops/core/arithmetic.h"
#include "ops/engine/engine.h"

namespace convxla {
namespace {

int8_t PaddingValue(tf::OpKernelConstruction* context) {
  const int64_t value = Attribute<int64_t>(context, "padding_value");
  Require(value >= INT8_MIN && value <= INT8_MAX, "padding_value must be an int8, got ", value);
  return value;
}

class MaxPoolKernel : public PlanningKernel {
 public:
  explicit MaxPoolKernel(tf::OpKernelConstruction* context) : PlanningKernel(context) {
    OP_REQUIRES_OK(context, AsStatus([&] {
                     geometry_ = ReadGeometry(context);
                     filter_ = PoolingFilter(context, geometry_, Shape(4));
                     padding_ = PaddingValue(context);
                   }));
  }

 private:
  struct WithProblem : Planned {
    Problem problem;
  };

  std::shared_ptr<Planned> Plan(tf::OpKernelContext* context, Timing) override {
    const Shape input = ToShape(context->input(0).shape());
    Require(input.size() == 4, "the input must have four dimensions, got ", input);
    const Shape filter = {filter_[0], filter_[1], input[3], 1};
    const auto planned = std::make_shared<WithProblem>();
    planned->problem = MakeProblem(Kind::kForward, DType::kF32, geometry_, input, filter);
    Check(
        tf::TensorShape::BuildTensorShape(OutputShape(geometry_, input, filter), &planned->result));
    return planned;
  }

  void Run(tf::OpKernelContext* context, const Planned& planned) override {
    MaxPoolInt8(static_cast<const WithProblem&>(planned).problem, padding_,
                context->input(0).data(), AllocateResult(context, planned), *DeviceOf(context));
  }

  Geometry geometry_;
  Shape filter_;
  int8_t padding_ = 0;
};
REGISTER_KERNEL_BUILDER(Name("ConvxlaQuantizedMaxPool").Device(tf::DEVICE_CPU), MaxPoolKernel);

class UnpackKernel : public tf::OpKernel {
 public:
  explicit UnpackKernel(tf::OpKernelConstruction* context) : OpKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("shapes", &shapes_));
    OP_REQUIRES(context, static_cast<int>(shapes_.size()) == num_outputs(),
                absl::InvalidArgumentError("shapes and dtypes differ in length"));
  }
  bool IsExpensive() override { return false; }

  void Compute(tf::OpKernelContext* context) override {
    OP_REQUIRES_OK(context, AsStatus([&] { Unpack(context); }));
  }

 private:
  void Unpack(tf::OpKernelContext* context) const {
    constexpr int64_t kAlignment = 64;
    const tf::Tensor& bytes = context->input(0);
    Require(bytes.dims() == 1, "the packed bytes must be a vector");
    int64_t begin = 0;
    for (int i = 0; i < num_outputs(); ++i) {
      const int64_t width = tf::DataTypeSize(output_type(i)), count = shapes_[i].num_elements();
      Require(begin <= bytes.NumElements() && count <= (bytes.NumElements() - begin) / width,
              "the ", bytes.NumElements(), " packed bytes end before tensor ", i, " does");
      tf::Tensor view;
      Check(
          view.BitcastFrom(bytes.Slice(begin, begin + count * width), output_type(i), shapes_[i]));
      context->set_output(i, std::move(view));
      begin += RoundUp(count * width, kAlignment);
    }
  }

  std::vector<tf::TensorShape> shapes_;
};
REGISTER_KERNEL_BUILDER(Name("ConvxlaUnpack").Device(tf::DEVICE_CPU), UnpackKernel);

}  // namespace

Program ProgramOfQuantized(tf::OpKernelConstruction* context) {
  const int filters = Attribute<int>(context, "num_filters"),
            sides = Attribute<int>(context, "num_side_inputs");
  const Geometry geometry = ReadGeometry(context);
  Require(filters <= 1 && sides <= 1, "there can be only one filter and one side input");
  Require(
      !filters || (context->input_type(0) == context->input_type(1) && !geometry.channels_first),
      "a quantized convolution takes int8, or float32 with a float32 filter, and channels last");
  Program program;
  const auto add = [&](Step step) {
    program.push_back(std::move(step));
    return static_cast<int>(program.size()) - 1;
  };
  const auto apply = [&](Operation operation, std::vector<int> arguments) {
    return add({StepKind::kOperation, DType::kF32, std::move(arguments), {}, operation});
  };
  const auto constant = [&](double value) {
    return add({StepKind::kConstant, DType::kF32, {}, {}, {}, value});
  };
  const auto number = [&](const char* name) { return constant(Attribute<float>(context, name)); };

  for (int i = 0; i < context->num_inputs(); ++i)
    add({StepKind::kInput, ToDType(context->input_type(i)), {}, {i}});
  const int scale = 1 + filters, bias = scale + 1, side = bias + 1;
  int x = 0;
  if (filters) {
    const double padding = PaddingValue(context);
    const bool in_floats = context->input_type(0) == tf::DT_FLOAT;
    Require(!in_floats || padding == 0, "padding_value must be 0 for a float32 input");
    x = add({StepKind::kConvolution,
             in_floats ? DType::kF32 : DType::kI32,
             {0, 1},
             {},
             {},
             padding,
             geometry});
  }
  x = apply(Operation::kMul, {apply(Operation::kCast, {x}), scale});
  x = apply(Operation::kAdd, {x, bias});
  if (sides) {
    const int term =
        apply(Operation::kMul, {apply(Operation::kCast, {side}), number("side_scale")});
    x = apply(Operation::kAdd, {x, term});
  }
  const Activation activation = ParseActivation(Attribute<std::string>(context, "activation"));
  if (activation == Activation::kLeakyRelu) {
    x = apply(Operation::kLeakyRelu, {x, number("negative_slope")});
  } else if (activation != Activation::kNone) {
    x = apply(OperationOf(activation), {x});
  }
  if (Attribute<float>(context, "out_scale") != 1)
    x = apply(Operation::kMul, {x, number("out_scale")});
  if (Attribute<float>(context, "out_offset") != 0)
    x = apply(Operation::kAdd, {x, number("out_offset")});
  if (context->output_type(0) == tf::DT_FLOAT) return program;
  x = apply(Operation::kMax, {apply(Operation::kRound, {x}), constant(INT8_MIN)});
  add({StepKind::kOperation, DType::kI8, {apply(Operation::kMin, {x, constant(INT8_MAX)})}});
  return program;
}

}  // namespace convxla
