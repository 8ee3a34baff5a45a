#include "ops/bindings/tensorflow/quantized.h"

#include "ops/bindings/tensorflow/planning_kernel.h"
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

}  // namespace

Program ProgramOfQuantized(tf::OpKernelConstruction* context) {
  const int filters = Attribute<int>(context, "num_filters"),
            sides = Attribute<int>(context, "num_side_inputs");
  const Geometry geometry = ReadGeometry(context);
  Require(filters <= 1 && sides <= 1, "there can be only one filter and one side input");
  Require(!filters || (context->input_type(0) == tf::DT_INT8 && !geometry.channels_first),
          "a quantized convolution takes int8, with channels last");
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
    x = add({StepKind::kConvolution, DType::kI32, {0, 1}, {}, {}, padding, geometry});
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
