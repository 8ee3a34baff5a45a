// The program of a ConvxlaRegion, and of the ConvxlaRewrittenConv that saved datasets may hold.
#ifndef OPS_BINDINGS_PROGRAMS_H_
#define OPS_BINDINGS_PROGRAMS_H_

#include "ops/bindings/attributes.h"
#include "ops/core/program.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace convxla {

// convert(activation(conv * product(factors) + sum(weights * addends)))
inline Program ProgramOfRewrittenConv(tf::OpKernelConstruction* context) {
  const Attributes attributes(context, Kind::kFused);
  const auto weights = Attribute<std::vector<float>>(context, "weights");
  const size_t addends = Attribute<std::vector<tf::DataType>>(context, "Taddends").size();
  Require(weights.size() == addends, "there are ", addends, " addends but ", weights.size(),
          " weights");
  const DType wide = attributes.type == DType::kF64 ? DType::kF64 : DType::kF32;
  Program program;
  const auto add = [&](Step step) {
    program.push_back(std::move(step));
    return static_cast<int>(program.size()) - 1;
  };
  const auto apply = [&](Operation operation, std::vector<int> arguments) {
    return add({StepKind::kOperation, wide, std::move(arguments), {}, operation});
  };
  const auto constant = [&](double value) {
    return add({StepKind::kConstant, wide, {}, {}, {}, value});
  };
  const auto widened = [&](int step) {
    return program[step].type == wide ? step : apply(Operation::kCast, {step});
  };

  for (int i = 0; i < context->num_inputs(); ++i)
    add({StepKind::kInput, ToDType(context->input_type(i)), {}, {i}});
  const DType sums = attributes.type == DType::kI8 ? DType::kI32 : attributes.type;
  int x = add({StepKind::kConvolution, sums, {0, 1}, {}, {}, 0, attributes.geometry});
  const Epilogue& epilogue = attributes.epilogue;
  if (epilogue.out_type == DType::kI32) return program;
  x = widened(x);
  const int first_addend = context->num_inputs() - addends;
  for (int i = 2; i < context->num_inputs(); ++i) {
    int term = widened(i);
    const float weight = i < first_addend ? 1 : weights[i - first_addend];
    if (weight != 1) term = apply(Operation::kMul, {term, constant(weight)});
    x = apply(i < first_addend ? Operation::kMul : Operation::kAdd, {x, term});
  }
  if (epilogue.activation == Activation::kLeakyRelu) {
    x = apply(Operation::kLeakyRelu, {x, constant(attributes.slope)});
  } else if (epilogue.activation != Activation::kNone) {
    x = apply(OperationOf(epilogue.activation), {x});
  }
  if (epilogue.out_type == DType::kI8 && epilogue.rounding == Rounding::kNearestEven)
    x = apply(Operation::kRound, {x});
  if (epilogue.out_type != wide) add({StepKind::kOperation, epilogue.out_type, {x}});
  return program;
}

inline void RequireInputTypes(tf::OpKernelConstruction* context, const Program& program,
                              bool has_variables = false) {
  for (const Step& step : program) {
    if (step.kind != StepKind::kInput) continue;
    const int64_t i = step.numbers[0];
    const auto type = [&] {
      return context->input_type(i) == tf::DT_RESOURCE && has_variables
                 ? DType::kF32
                 : ToDType(context->input_type(i));
    };
    Require(i >= 0 && i < context->num_inputs() && type() == step.type, "the program's input ", i,
            " is missing or has another type");
  }
}

// Its inputs and result have the types of the node's.
inline Program ProgramOf(tf::OpKernelConstruction* context) {
  const Program program = ParseProgram(context->def().op() == "ConvxlaRegion"
                                           ? Attribute<std::string>(context, "program")
                                           : ToString(ProgramOfRewrittenConv(context)));
  RequireInputTypes(context, program);
  Require(program.back().type == ToDType(context->output_type(0)),
          "the program's result has another type than the op's");
  return program;
}

}  // namespace convxla

#endif  // OPS_BINDINGS_PROGRAMS_H_
