#include "ops/engine/sweeps/values.h"

#include <algorithm>
#include <map>

#include "ops/core/error.h"

namespace convxla {
namespace {

Shape WithoutLeadingOnes(const Shape& shape) {
  return {std::find_if(shape.begin(), shape.end(), [](int64_t n) { return n != 1; }), shape.end()};
}

// The last `rank` of the numbers, with ones in front if there are too few.
Shape AtRank(Shape numbers, size_t rank) {
  numbers.insert(numbers.begin(), rank, 1);
  return {numbers.end() - rank, numbers.end()};
}

// `shape` on its way to `goal`, after the sum over adjacent axes that has the most terms.
Shape AfterLongestSum(const Shape& shape, const Shape& goal) {
  Shape best = shape, run = shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (goal[axis] == 1) {
      run[axis] = 1;
      if (Elements(run) < Elements(best)) best = run;
    } else {
      run = shape;
    }
  }
  return best;
}

class Lowering {
 public:
  Lowering(const ShapedProgram& program, Values& values) : program_(program), values_(values) {
    for (int step = 0; step <= program.result(); ++step) of_.push_back(Make(step));
  }

  // With every element, one after another.
  int Dense(int step) {
    const int value = Whole(step);
    const Value::Kind kind = values_[value].kind;
    return kind == Value::kConstant || kind == Value::kCrop
               ? Cast(value, values_[value].type, values_[value].shape)
               : value;
  }

 private:
  int Add(Value value) {
    value.shape = WithoutLeadingOnes(value.shape);
    values_.list.push_back(std::move(value));
    return values_.size() - 1;
  }
  int Constant(DType type, double number) {
    return Add({Value::kConstant, type, {}, {}, {}, number});
  }
  int Cast(int value, DType type, Shape shape) {
    return Add({Value::kOperation, type, std::move(shape), {value}, Operation::kCast});
  }
  int Apply(Operation operation, DType type, std::vector<int> arguments) {
    Shape shape;
    for (const int argument : arguments) shape = Broadcast(shape, values_[argument].shape);
    return Add({Value::kOperation, type, shape, std::move(arguments), operation});
  }
  bool HasShape(int value, const Shape& shape) const {
    return values_[value].shape == WithoutLeadingOnes(shape);
  }
  int Alias(int value, const Shape& shape) {
    return HasShape(value, shape) ? value
                                  : Add({Value::kAlias, values_[value].type, shape, {value}});
  }

  int Whole(int step) {
    const Shape& shape = program_.shape(step);
    return HasShape(of_[step], shape) ? of_[step] : Cast(of_[step], program_[step].type, shape);
  }

  int Reshaped(int index) {
    const int x = program_[index].arguments[0];
    const Shape& shape = program_.shape(index);
    const bool same = WithoutLeadingOnes(program_.shape(x)) == WithoutLeadingOnes(shape);
    return same ? of_[x] : Alias(Dense(x), shape);
  }

  int Reduced(int index) {
    const Step& step = program_[index];
    const int x = step.arguments[0];
    const int64_t sums = program_.elements(index), terms = sums ? program_.elements(x) / sums : 0;
    if (terms == 1) return Reshaped(index);
    int sum = terms == 0 ? Constant(DType::kF32, 0) : Whole(x);
    const Shape goal = program_.Collapsed(index);
    while (terms > 0 && !HasShape(sum, goal)) {
      const Shape shape = values_[sum].shape;
      Value part{
          Value::kSum, DType::kF32, AfterLongestSum(shape, AtRank(goal, shape.size())), {sum}};
      part.sizes = part.shape;
      sum = Add(part);
    }
    if (terms > 0) sum = Alias(sum, program_.shape(index));
    if (step.kind == StepKind::kAverage)
      sum = Apply(Operation::kDiv, DType::kF32, {sum, Constant(DType::kF32, terms)});
    return step.type == DType::kF32 ? sum : Apply(Operation::kCast, step.type, {sum});
  }

  int Cropped(int index) {
    const Step& step = program_[index];
    const Shape& shape = program_.shape(index);
    if (shape == program_.shape(step.arguments[0])) return of_[step.arguments[0]];
    if (program_.elements(index) == 0) return Constant(step.type, 0);
    Value crop{Value::kCrop, step.type, shape, {Dense(step.arguments[0])}};
    const size_t rank = values_[crop.arguments[0]].shape.size();
    crop.begin = AtRank(program_.shape(step.arguments[1]), rank);
    crop.sizes = AtRank(shape, rank);
    return Add(crop);
  }

  int Make(int index) {
    const Step& step = program_[index];
    if (step.type == DType::kI32) return -1;
    Require(step.type != DType::kF64, "sweeps do not take float64");
    switch (step.kind) {
      case StepKind::kInput: {
        Value input{Value::kInput, step.type, program_.shape(index)};
        input.input = step.numbers[0];
        const auto [known, is_new] = inputs_.try_emplace(input.input, values_.size());
        return is_new ? Add(input) : known->second;
      }
      case StepKind::kConstant:
        return Constant(step.type, step.value);
      case StepKind::kOperation: {
        std::vector<int> arguments;
        for (const int argument : step.arguments) {
          Require(of_[argument] >= 0, "element-wise steps do not take int32");
          arguments.push_back(of_[argument]);
        }
        return Apply(step.operation, step.type, arguments);
      }
      case StepKind::kBroadcast:
      case StepKind::kTile:
        return of_[step.arguments[0]];
      case StepKind::kReshape:
        return Reshaped(index);
      case StepKind::kSum:
      case StepKind::kAverage:
        return Reduced(index);
      case StepKind::kCrop:
        return Cropped(index);
      default:
        Fail(ErrorCode::kInvalidArgument, "step ", index, " cannot be part of sweeps");
    }
  }

  const ShapedProgram& program_;
  Values& values_;
  std::vector<int> of_;  // By step. It broadcasts to the step's shape.
  std::map<int, int> inputs_;
};

}  // namespace

int Values::StorageOf(int value) const {
  while (list[value].kind >= Value::kAlias) value = list[value].arguments[0];
  return value;
}

Values Lower(const ShapedProgram& program, const std::vector<int>& results) {
  Values values;
  Lowering lowering(program, values);
  for (const int step : results) {
    Require(step >= 0 && step <= program.result() && program[step].type != DType::kI32, "step ",
            step, " cannot be a result");
    values.results.push_back(lowering.Dense(step));
  }
  return values;
}

}  // namespace convxla
