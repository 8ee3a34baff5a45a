#include "ops/core/program.h"

#include <algorithm>
#include <numeric>

#include "ops/core/error.h"

namespace convxla {
namespace {

struct Parts {
  int axis;
  Shape sizes;
};

// What a slice's argument is split into.
Parts PartsOf(const Step& slice, const Shape& whole) {
  const int64_t rank = whole.size(), given = slice.numbers[0];
  Require(given >= -rank && given < rank, "cannot split shape ", whole, " along axis ", given);
  Require(slice.numbers.size() >= 3, "a slice needs an axis, a part and a count");
  const int64_t part = slice.numbers[1], count = slice.numbers[2];
  constexpr int64_t kMostParts = 1 << 16;
  Require(part >= 0 && part < count && count <= kMostParts, "there is no part ", part, " of ",
          count);
  Parts parts{static_cast<int>((given + rank) % rank),
              {slice.numbers.begin() + 3, slice.numbers.end()}};
  Shape& sizes = parts.sizes;
  const int64_t size = whole[parts.axis];
  if (sizes.empty()) sizes.assign(count, size / count);
  const auto in_range = [&] {
    return std::all_of(sizes.begin(), sizes.end(), [&](int64_t n) { return n >= 0 && n <= size; });
  };
  const auto total = [&] { return std::accumulate(sizes.begin(), sizes.end(), int64_t{0}); };
  if (const auto open = std::find(sizes.begin(), sizes.end(), -1); open != sizes.end()) {
    *open = 0;
    if (in_range()) *open = size - total();
  }
  Require(static_cast<int64_t>(sizes.size()) == count && in_range() && total() == size,
          "cannot split dimension ", parts.axis, " of shape ", whole, " into ", sizes);
  return parts;
}

// The filter of the depthwise convolution that has a pooling's windows.
Shape WindowOf(const Step& pool, const Shape& image) {
  const Geometry& geometry = pool.geometry;
  Require(pool.numbers.size() == geometry.strides.size() + 1 && geometry.depthwise &&
              !geometry.channels_first && image.size() == geometry.strides.size() + 2,
          "cannot pool shape ", image, " with windows of ", pool.numbers);
  Shape filter = pool.numbers;
  filter.back() = image.back();
  filter.push_back(1);
  return filter;
}

void RequireShapeRule(const Shape& numbers, const Shape& first, Shape second) {
  const auto rule = static_cast<ShapeRule>(numbers[0]);
  if (rule == ShapeRule::kSame) {
    return Require(first == second, "Incompatible shapes: ", first, " and ", second,
                   " must be the same");
  }
  Require(numbers.size() == 2, "there is no shape rule ", numbers);
  const size_t trailing = numbers[1];
  Require(first.size() >= 2 && trailing <= first.size() - 2, "shape ", first, " has no channels");
  const int64_t channels = first[first.size() - 1 - trailing];
  second.resize(second.size() - std::min(trailing, second.size()));
  const bool may_lead = rule == ShapeRule::kChannelsAfterOnes && second.size() <= first.size();
  Require(!second.empty() && second.back() == channels && Elements(second) == channels &&
              (second.size() == 1 || may_lead),
          "Incompatible shapes: ", first, " takes a vector with a value for each of its ", channels,
          " channels, got shape ", second);
}

bool HasNegative(const Shape& sizes) {
  return std::any_of(sizes.begin(), sizes.end(), [](int64_t size) { return size < 0; });
}

Shape Reduced(const Shape& shape, const Shape& axes, bool keeps_axes) {
  const int64_t rank = shape.size();
  std::vector<bool> reduced(rank);
  for (const int64_t axis : axes) {
    Require(axis >= -rank && axis < rank && !reduced[(axis + rank) % rank], "cannot reduce shape ",
            shape, " over axes ", axes);
    reduced[(axis + rank) % rank] = true;
  }
  Shape result;
  for (int64_t i = 0; i < rank; ++i) {
    if (keeps_axes || !reduced[i]) result.push_back(reduced[i] ? 1 : shape[i]);
  }
  return result;
}

Shape Reshaped(const Shape& shape, const Shape& sizes) {
  Shape result = sizes;
  if (const auto open = std::find(result.begin(), result.end(), -1); open != result.end()) {
    // Where the other sizes make it empty, TensorFlow goes by those that are not 0.
    const bool is_empty = std::count(sizes.begin(), sizes.end(), 0) > 0;
    const auto count = [&](Shape of) {
      if (is_empty) std::replace(of.begin(), of.end(), 0, 1);
      return Elements(of);
    };
    *open = 1;
    if (!HasNegative(result)) *open = count(shape) / count(result);
  }
  Require(!HasNegative(result) && Elements(result) == Elements(shape), "cannot reshape shape ",
          shape, " to ", sizes);
  return result;
}

Shape Tiled(const Shape& shape, const Shape& multiples) {
  Shape result = shape;
  bool fits = multiples.size() == shape.size() && !HasNegative(multiples);
  for (size_t i = 0; fits && i < shape.size(); ++i) {
    fits = shape[i] == 1 || multiples[i] == 1;
    result[i] *= fits ? multiples[i] : 1;
  }
  Require(fits, "cannot tile shape ", shape, " by ", multiples);
  return result;
}

Shape Cropped(const Shape& shape, const Shape& begin, const Shape& sizes) {
  Shape result = sizes;
  bool fits = begin.size() == shape.size() && sizes.size() == shape.size() && !HasNegative(begin);
  for (size_t i = 0; fits && i < shape.size(); ++i) {
    if (result[i] == -1) result[i] = shape[i] - begin[i];
    fits = result[i] >= 0 && result[i] <= shape[i] - begin[i];
  }
  Require(fits, "shape ", shape, " has no slice of ", sizes, " at ", begin);
  return result;
}

}  // namespace

ShapedProgram::ShapedProgram(Program program, const std::vector<Shape>& inputs)
    : program_(std::move(program)) {
  for (int step = 0; step <= result(); ++step) shapes_.push_back(Infer(step, inputs));
}

Shape ShapedProgram::Infer(int index, const std::vector<Shape>& inputs) const {
  const Step& step = program_[index];
  const std::vector<int64_t>& numbers = step.numbers;
  const auto argument = [&](int i) -> const Shape& { return shapes_[step.arguments[i]]; };
  Shape shape = step.arguments.empty() ? Shape() : argument(0);
  const int64_t rank = shape.size();
  if (step.has_filter() && !numbers.empty()) RequireRank("the input", shape, numbers[0]);
  switch (step.kind) {
    case StepKind::kOperation:
      if (!numbers.empty())
        RequireShapeRule(numbers, shape, shapes_[step.arguments[1 % step.arguments.size()]]);
      for (const int other : step.arguments) shape = Broadcast(shape, shapes_[other]);
      break;
    case StepKind::kRowMean:
      Require(rank > 0, "a scalar has no last dimension");
      shape.back() = 1;
      break;
    case StepKind::kConstant:
      break;
    case StepKind::kInput:
      Require(static_cast<size_t>(numbers[0]) < inputs.size(), "there is no input ", numbers[0]);
      return inputs[numbers[0]];
    case StepKind::kSlice: {
      const Parts parts = PartsOf(step, shape);
      shape[parts.axis] = parts.sizes[numbers[1]];
      break;
    }
    case StepKind::kSpread:
      Require(numbers[0] >= 0 && numbers[0] <= 3, "cannot append ", numbers[0], " dimensions");
      shape.insert(shape.end(), numbers[0], 1);
      break;
    case StepKind::kConcat:
      Require(rank > 0, "scalars cannot be concatenated");
      shape.back() = 0;
      for (const int piece : step.arguments) {
        const Shape& other = shapes_[piece];
        Require(other.size() == shape.size() &&
                    std::equal(shape.begin(), shape.end() - 1, other.begin()),
                "cannot concatenate shapes ", argument(0), " and ", other,
                " along the last dimension");
        shape.back() += other.back();
      }
      break;
    case StepKind::kConvolution:
      return OutputShape(step.geometry, shape, argument(1));
    case StepKind::kTransposed:
      return InputShape(step.geometry, argument(2), argument(1), shape);
    case StepKind::kDense:
      Require(rank >= 2 && argument(1).size() == 2 && shape.back() == argument(1)[0],
              "Matrix size-incompatible: ", shape, " and ", argument(1));
      shape.back() = argument(1)[1];
      break;
    case StepKind::kMaxPool:
    case StepKind::kAveragePool:
      return OutputShape(step.geometry, shape, WindowOf(step, shape));
    case StepKind::kDenseInputGradient:
    case StepKind::kDenseMatrixGradient: {
      const int shared = step.kind == StepKind::kDenseInputGradient;
      Require(rank == 2 && argument(1).size() == 2 && shape[shared] == argument(1)[shared],
              "Matrix size-incompatible: ", shape, " and ", argument(1));
      return {shape[1 - shared], argument(1)[1 - shared]};
    }
    case StepKind::kMaxPoolGradient:
    case StepKind::kAveragePoolGradient: {
      const Shape& x = argument(1);
      Require(!HasNegative(x), "there is no image of shape ", x);
      const Shape pooled = OutputShape(step.geometry, x, WindowOf(step, x));
      RequireShape("the pooling's gradient", shape, pooled);
      if (step.arguments.size() > 2) RequireShape("the pooling's output", argument(2), pooled);
      return x;
    }
    case StepKind::kMean: {
      Require(numbers[0] >= 0 && numbers[0] <= numbers[1] && numbers[1] < rank, "shape ", shape,
              " has no axes ", numbers[0], " to ", numbers[1]);
      const auto first = shape.begin() + numbers[0], end = shape.begin() + numbers[1] + 1;
      std::fill(first, end, 1);
      if (!numbers[2]) shape.erase(first, end);
      break;
    }
    case StepKind::kSizes:
      return numbers;
    case StepKind::kSum:
    case StepKind::kAverage:
      return Reduced(shape, argument(1), numbers[0]);
    case StepKind::kReshape:
      return Reshaped(shape, argument(1));
    case StepKind::kBroadcast:
      Require(!HasNegative(argument(1)) && Broadcast(shape, argument(1)) == argument(1),
              "cannot broadcast shape ", shape, " to ", argument(1));
      return argument(1);
    case StepKind::kTile:
      return Tiled(shape, argument(1));
    case StepKind::kCrop:
      return Cropped(shape, argument(1), argument(2));
  }
  return shape;
}

Shape ShapedProgram::Collapsed(int index) const {
  const std::vector<int>& arguments = program_[index].arguments;
  return Reduced(shapes_[arguments[0]], shapes_[arguments[1]], /*keeps_axes=*/true);
}

std::vector<int> ShapedProgram::Uses(const std::vector<int>& roots, int given) const {
  std::vector<int> uses(program_.size());
  for (const int root : roots) ++uses[root];
  for (int step = result(); step >= 0; --step) {
    if (uses[step] == 0 || step == given || program_[step].is_head()) continue;
    for (const int argument : program_[step].arguments) ++uses[argument];
  }
  return uses;
}

std::pair<int, int64_t> ShapedProgram::SliceStart(int index) const {
  const Step& step = program_[index];
  const auto [axis, sizes] = PartsOf(step, shapes_[step.arguments[0]]);
  return {axis, std::accumulate(sizes.begin(), sizes.begin() + step.numbers[1], int64_t{0})};
}

Problem ShapedProgram::ProblemOf(int index) const {
  const Step& step = program_[index];
  const DType type = program_[step.arguments[0]].type;
  const Shape& x = shapes_[step.arguments[0]];
  if (!step.has_filter() && step.kind != StepKind::kDenseMatrixGradient) {
    const Shape& image = step.arguments.size() == 1 ? x : shapes_[index];
    const DType floats = IsInteger(type) ? DType::kF32 : type;
    return MakeProblem(Kind::kForward, floats, step.geometry, image, WindowOf(step, image));
  }
  const Geometry pointwise{{1}, {1}, {}, "VALID"};
  const Shape& filter = shapes_[step.arguments[1]];
  const auto as_image = [](const Shape& matrix) { return Shape{1, matrix[0], matrix[1]}; };
  if (step.kind == StepKind::kDenseInputGradient) {
    const Shape dy = as_image(x);
    return MakeProblem(Kind::kBackwardInput, type, pointwise, as_image(shapes_[index]),
                       as_image(filter), &dy);
  }
  if (step.kind == StepKind::kDenseMatrixGradient) {
    const Shape dy = as_image(shapes_[step.arguments[1]]);
    return MakeProblem(Kind::kBackwardFilter, type, pointwise, as_image(x),
                       as_image(shapes_[index]), &dy);
  }
  if (step.kind == StepKind::kTransposed)
    return MakeProblem(Kind::kBackwardInput, type, step.geometry, shapes_[index], filter, &x);
  const Kind kind = type == DType::kI8 ? Kind::kFused : Kind::kForward;
  Epilogue epilogue;
  if (type == DType::kI8) epilogue.out_type = DType::kI32;
  if (step.kind == StepKind::kConvolution)
    return MakeProblem(kind, type, step.geometry, x, filter, nullptr, epilogue);
  const int64_t rows = Elements({x.begin(), x.end() - 1});
  return MakeProblem(kind, type, pointwise, {1, rows, x.back()}, as_image(filter), nullptr,
                     epilogue);
}

}  // namespace convxla
