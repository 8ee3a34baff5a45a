#include "ops/bindings/tensorflow/quantized.h"

namespace convxla {
namespace {

int8_t PaddingValue(tf::OpKernelConstruction* context) {
  const int64_t value = Attribute<int64_t>(context, "padding_value");
  Require(value >= INT8_MIN && value <= INT8_MAX, "padding_value must be an int8, got ", value);
  return value;
}

}  // namespace

Program ProgramOfQuantizedMaxPool(tf::OpKernelConstruction* context) {
  Step pool{StepKind::kMaxPool, DType::kI8, {0}};
  pool.geometry = ReadGeometry(context);
  const Shape filter = PoolingFilter(context, pool.geometry, Shape(4));
  pool.numbers = {filter[0], filter[1], 0};
  pool.value = PaddingValue(context);
  return {{StepKind::kInput, DType::kI8, {}, {0}}, pool};
}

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
