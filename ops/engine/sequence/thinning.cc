#include "ops/engine/sequence/thinning.h"

#include <algorithm>
#include <optional>

#include "ops/core/arithmetic.h"

namespace convxla {
namespace {

// The strides of a member whose head takes single pixels of its source, from the first on.
std::optional<Shape> StridesOfPicking(const Members& members, const Member& member) {
  const int head = LastHead(member.program);
  const Step& step = member.program[head];
  const bool may_pick = step.kind == StepKind::kConvolution || step.kind == StepKind::kAveragePool;
  if (!may_pick || step.geometry.channels_first) return std::nullopt;
  for (const Axis& axis : members.Shaped(member).ProblemOf(head).axes) {
    if (axis.filter != 1 || axis.pad_low != 0 || axis.pad_high != 0) return std::nullopt;
  }
  return step.geometry.strides;
}

Shape Thinned(Shape image, const Shape& strides) {
  for (size_t i = 0; i < strides.size(); ++i) image[1 + i] = CeilDiv(image[1 + i], strides[i]);
  return image;
}

// The inputs that steps after the head read pixel by pixel. Nothing unless the member is a
// convolution or has no head, and all else that those steps read is the same for every pixel.
std::optional<std::vector<int>> InputsByPixel(const ShapedProgram& program, int head, int rank) {
  const Shape& image = program.shape(program.result());
  if (head >= 0) {
    const Step& step = program[head];
    if (step.kind != StepKind::kConvolution || step.geometry.channels_first ||
        step.geometry.rank() != rank || program.shape(head) != image)
      return std::nullopt;
  }
  std::vector<int> inputs;
  const std::vector<int> uses = program.Uses({program.result()});
  for (int index = 0; index <= program.result(); ++index) {
    const Step& step = program[index];
    if (uses[index] == 0 || !step.is_view()) continue;
    const Shape& shape = program.shape(index);
    const auto channels = shape.end() - !shape.empty();
    const auto pixels = channels - std::min<int64_t>(rank, channels - shape.begin());
    if (step.kind != StepKind::kInput) return std::nullopt;
    if (Elements({pixels, channels}) == 1) continue;
    // What is before the head still needs all the pixels.
    if (shape != image || rank > 2) return std::nullopt;
    if (head >= 0 && program.Uses(program[head].arguments)[index] > 0) return std::nullopt;
    inputs.push_back(index);
  }
  return inputs;
}

void MultiplyStrides(Geometry& geometry, const Problem& problem, const Shape& strides) {
  geometry.padding = "EXPLICIT";
  geometry.explicit_paddings.clear();
  for (int i = 0; i < geometry.rank(); ++i) {
    const Axis& axis = problem.axes[problem.axes.size() - geometry.rank() + i];
    geometry.strides[i] *= strides[i];
    geometry.explicit_paddings.insert(geometry.explicit_paddings.end(),
                                      {axis.pad_low, axis.pad_high});
  }
}

// An average over one pixel.
Program Picking(DType type, const Shape& strides) {
  const Shape ones(strides.size(), 1);
  Step pool{StepKind::kAveragePool, type, {0}, ones};
  pool.numbers.push_back(0);
  pool.geometry = {strides, ones, {}, "VALID", /*channels_first=*/false, /*depthwise=*/true};
  return {{StepKind::kInput, type, {}, {0}}, pool};
}

// Gives the members that must go before it, or nothing if it cannot take the strides.
std::optional<std::vector<Member>> TakeStrides(Members& members, Member& member,
                                               const Shape& strides) {
  const ShapedProgram program = members.Shaped(member);
  const int head = LastHead(member.program);
  const auto inputs = InputsByPixel(program, head, strides.size());
  if (!inputs) return std::nullopt;
  if (head >= 0) MultiplyStrides(member.program[head].geometry, program.ProblemOf(head), strides);
  const Shape thinned = Thinned(members.shapes[member.result], strides);
  members.shapes[member.result] = thinned;
  std::vector<Member> pickers;
  for (const int step : *inputs) {
    int& value = member.inputs[program[step].numbers[0]];
    const int picked = members.shapes.size();
    members.shapes.push_back(thinned);
    pickers.push_back(
        {member.name + "/pixels", Picking(program[step].type, strides), {value}, picked});
    value = picked;
  }
  return pickers;
}

}  // namespace

void Thin(Members& members) {
  std::vector<Member>& list = members.list;
  std::vector<int> uses = members.Uses();
  for (size_t position = list.size(); position-- > 0;) {
    const int value = list[position].result;
    const Shape image = members.shapes[value];
    std::vector<Member*> readers;
    for (size_t later = position + 1; later < list.size(); ++later) {
      const std::vector<int>& inputs = list[later].inputs;
      if (std::count(inputs.begin(), inputs.end(), value) && SoleSource(list[later]) == value)
        readers.push_back(&list[later]);
    }
    if (readers.empty() || static_cast<int>(readers.size()) != uses[value]) continue;
    const std::optional<Shape> strides = StridesOfPicking(members, *readers[0]);
    const auto agrees = [&](Member* other) { return StridesOfPicking(members, *other) == strides; };
    if (!strides || image.size() != strides->size() + 2 || Thinned(image, *strides) == image ||
        !std::all_of(readers.begin(), readers.end(), agrees))
      continue;
    const auto pickers = TakeStrides(members, list[position], *strides);
    if (!pickers) continue;
    for (Member* reader : readers)
      reader->program[LastHead(reader->program)].geometry.strides.assign(strides->size(), 1);
    list.insert(list.begin() + position, pickers->begin(), pickers->end());
    uses = members.Uses();
  }
}

}  // namespace convxla
