#include "ops/cpu/elementwise/views.h"

#include <algorithm>

namespace convxla::cpu {
namespace {

Shape DenseStrides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t i = shape.size(); i > 1; --i) strides[i - 2] = strides[i - 1] * shape[i - 1];
  return strides;
}

void BroadcastStrides(const Shape& shape, size_t rank, Shape& strides) {
  for (size_t i = 0; i < shape.size(); ++i) strides[i] *= shape[i] != 1;
  strides.insert(strides.begin(), rank - shape.size(), 0);
}

// With a stride for each of the step's own dimensions.
View OwnView(const ShapedProgram& program, int index, int given) {
  const Step& step = program[index];
  const Shape& shape = program.shape(index);
  if (index == given || step.kind == StepKind::kInput)
    return {index == given ? -1 : static_cast<int>(step.numbers[0]), step.type, 0,
            DenseStrides(shape)};
  View view = OwnView(program, step.arguments[0], given);
  if (step.kind == StepKind::kSlice) {
    const auto [axis, start] = program.SliceStart(index);
    view.origin += start * view.strides[axis];
  }
  view.strides.resize(shape.size());
  return view;
}

void AddViews(const ShapedProgram& program, int step, int given, size_t rank,
              std::vector<View>& views) {
  if (program[step].kind == StepKind::kConcat) {
    for (const int piece : program[step].arguments) AddViews(program, piece, given, rank, views);
    return;
  }
  const Shape& shape = program.shape(step);
  View view = OwnView(program, step, given);
  view.columns = {views.empty() ? 0 : views.back().columns.end(), shape.empty() ? 1 : shape.back()};
  BroadcastStrides(shape, rank, view.strides);
  if (view.columns.size > 0) views.push_back(std::move(view));
}

}  // namespace

std::vector<View> ViewsOf(const ShapedProgram& program, int step, int given, const Shape& result) {
  std::vector<View> views;
  AddViews(program, step, given, result.size(), views);
  if (views.size() == 1) views[0].columns = {0, result.back()};
  return views;
}

View DenseView(const Shape& shape, size_t rank) {
  View view{-1, DType::kF32, 0, DenseStrides(shape)};
  BroadcastStrides(shape, rank, view.strides);
  return view;
}

Shape Coalesce(const Shape& result, const std::vector<View*>& views, bool keeps_columns) {
  Shape sizes = result;
  for (size_t inner = sizes.size() - (keeps_columns ? 2 : 1); inner > 0; --inner) {
    const size_t outer = inner - 1;
    const bool joins = sizes[outer] == 1 || sizes[inner] == 1 ||
                       std::all_of(views.begin(), views.end(), [&](const View* view) {
                         return view->strides[outer] == view->strides[inner] * sizes[inner];
                       });
    if (!joins) continue;
    for (View* view : views)
      view->strides.erase(view->strides.begin() + (sizes[inner] == 1 ? inner : outer));
    sizes[outer] *= sizes[inner];
    sizes.erase(sizes.begin() + inner);
  }
  for (View* view : views) {
    if (!keeps_columns) view->columns = {0, sizes.back()};
    if (sizes.size() == 1) view->strides.insert(view->strides.begin(), 0);
  }
  if (sizes.size() == 1) sizes.insert(sizes.begin(), 1);
  return sizes;
}

}  // namespace convxla::cpu
