#include <algorithm>
#include <cstring>
#include <iterator>
#include <locale>
#include <sstream>

#include "ops/core/error.h"
#include "ops/core/problem_text.h"
#include "ops/core/program.h"

namespace convxla {
namespace {

constexpr int kAny = -1, kAnyOrNone = -2;
// By StepKind.
constexpr struct {
  std::string_view name;
  int arguments, numbers;
  bool has_geometry;
} kKinds[] = {{"", kAny, kAnyOrNone},
              {"row_mean", 1, 0},
              {"constant", 0, 1},
              {"input", 0, 1},
              {"slice", 1, kAny},
              {"spread", 1, 1},
              {"concat", kAny, 0},
              {"convolution", 2, kAnyOrNone, true},
              {"transposed", 3, kAnyOrNone, true},
              {"dense", 2, kAnyOrNone},
              {"max_pool", 1, kAny, true},
              {"average_pool", 1, kAny, true},
              {"dense_input_gradient", 2, 0},
              {"dense_matrix_gradient", 2, 0},
              {"max_pool_gradient", 3, kAny, true},
              {"average_pool_gradient", 2, kAny, true},
              {"mean", 1, 3},
              {"sizes", 0, kAnyOrNone},
              {"sum", 2, 1},
              {"average", 2, 1},
              {"reshape", 2, 0},
              {"broadcast", 2, 0},
              {"tile", 2, 0},
              {"crop", 3, 0}};
const std::string kPaddings[] = {"VALID", "SAME", "EXPLICIT"};

template <class Table>
size_t PositionIn(const Table& table, std::string_view name) {
  const auto is_named = [&](const auto& entry) { return entry.name == name; };
  return std::find_if(std::begin(table), std::end(table), is_named) - std::begin(table);
}

Geometry TakeGeometry(std::vector<int64_t>& numbers) {
  const auto take = [&](size_t count) {
    Require(count <= numbers.size(), "a step's geometry is cut short");
    const Shape taken(numbers.begin(), numbers.begin() + count);
    numbers.erase(numbers.begin(), numbers.begin() + count);
    return taken;
  };
  const Shape flags = take(4);
  const size_t rank = flags[0], padding = flags[3];
  Require(padding < std::size(kPaddings), "there is no padding number ", flags[3]);
  const Geometry geometry{take(rank),         take(rank),    take(padding == 2 ? 2 * rank : 0),
                          kPaddings[padding], flags[1] != 0, flags[2] != 0};
  geometry.Validate();
  return geometry;
}

Step ParseStep(const std::string& text) {
  std::istringstream words(text);
  words.imbue(std::locale::classic());
  std::string name, type, colon;
  words >> name >> type;
  const size_t operation = PositionIn(kOperations, name);
  const bool is_operation = operation < std::size(kOperations);
  const size_t kind = is_operation ? 0 : PositionIn(kKinds, name);
  Require(kind < std::size(kKinds), "there is no step '", name, "'");
  Step step{static_cast<StepKind>(kind), ParseType(type)};
  step.arguments.assign(std::istream_iterator<int>(words), {});
  words.clear();
  words >> colon;
  step.numbers.assign(std::istream_iterator<int64_t>(words), {});
  if (is_operation) step.operation = static_cast<Operation>(operation);
  if (kKinds[kind].has_geometry) step.geometry = TakeGeometry(step.numbers);

  const auto fits = [](int wanted, size_t count) {
    return wanted == kAnyOrNone ||
           (wanted == kAny ? count > 0 : count == static_cast<size_t>(wanted));
  };
  const int arguments = is_operation ? kOperations[operation].arguments : kKinds[kind].arguments;
  Require(words.eof() && fits(arguments, step.arguments.size()) &&
              fits(kKinds[kind].numbers, step.numbers.size()),
          "the step '", text, "' has the wrong arguments or numbers");
  if (step.kind == StepKind::kConstant) {
    std::memcpy(&step.value, step.numbers.data(), sizeof step.value);
    step.numbers.clear();
  }
  return step;
}

void ValidateArguments(const Step& step, const Program& earlier) {
  for (size_t i = 0; i < step.arguments.size(); ++i) {
    const size_t position = step.arguments[i];
    Require(position < earlier.size(), "step ", earlier.size(), " refers to no earlier step");
    const Step& argument = earlier[position];
    bool fits = true;
    if (step.is_for_sweeps()) {
      const bool is_given = argument.kind == StepKind::kSizes || argument.kind == StepKind::kInput;
      fits = i == 0 ? argument.type == step.type : is_given && argument.type == DType::kI32;
    } else if (step.is_view()) {
      fits = argument.is_view() && argument.type == step.type &&
             (argument.kind != StepKind::kConcat || step.kind == StepKind::kConcat);
    } else if (step.is_head()) {
      const DType type = earlier[step.arguments[0]].type;
      fits = i == 0 ? type != DType::kI32 && step.type == (type == DType::kI8 ? DType::kI32 : type)
                    : argument.kind == StepKind::kInput &&
                          argument.type == (step.TakesSizes(i) ? DType::kI32 : type);
    }
    Require(fits, "step ", earlier.size(), " cannot take step ", position);
  }
}

}  // namespace

Program ParseProgram(std::string_view text) {
  Program program;
  std::istringstream steps{std::string(text)};
  for (std::string line; std::getline(steps >> std::ws, line, ';');) {
    Step step = ParseStep(line);
    ValidateArguments(step, program);
    program.push_back(std::move(step));
  }
  Require(!program.empty(), "the program has no steps");
  return program;
}

std::string ToString(const Program& program) {
  std::string text;
  const auto add = [&](const auto& numbers) {
    for (const int64_t number : numbers) text += Concat(" ", number);
  };
  for (const Step& step : program) {
    const auto& kind = kKinds[static_cast<int>(step.kind)];
    const Geometry& geometry = step.geometry;
    text +=
        Concat(kind.name.empty() ? kOperations[static_cast<int>(step.operation)].name : kind.name,
               " ", Name(step.type));
    add(step.arguments);
    text += " :";
    if (kind.has_geometry) {
      const int64_t padding =
          std::find(kPaddings, std::end(kPaddings), geometry.padding) - kPaddings;
      add(Shape{geometry.rank(), geometry.channels_first, geometry.depthwise, padding});
      for (const Shape& list : {geometry.strides, geometry.dilations, geometry.explicit_paddings})
        add(list);
    }
    int64_t bits;
    std::memcpy(&bits, &step.value, sizeof bits);
    add(step.kind == StepKind::kConstant ? Shape{bits} : step.numbers);
    text += ";";
  }
  return text;
}

}  // namespace convxla
