#ifndef OPS_ENGINE_SEQUENCE_MEMBER_H_
#define OPS_ENGINE_SEQUENCE_MEMBER_H_

#include <string>
#include <vector>

#include "ops/core/program.h"

namespace convxla {

// A region in a sequence. The sequence's inputs and its members' results are numbered together, and
// are called values.
struct Member {
  std::string name;
  Program program;
  std::vector<int> inputs;  // The value that each input of the program is.
  int result;
};

// Members in an order that they can run in.
struct Members {
  std::vector<Member> list;
  std::vector<Shape> shapes;  // Of each value.
  std::vector<int> outputs;   // The values that are wanted outside.

  std::vector<Shape> InputShapes(const Member& member) const {
    std::vector<Shape> found;
    for (const int value : member.inputs) found.push_back(shapes[value]);
    return found;
  }
  ShapedProgram Shaped(const Member& member) const { return {member.program, InputShapes(member)}; }

  // How often each value is an input or an output.
  std::vector<int> Uses() const {
    std::vector<int> uses(shapes.size());
    for (const int value : outputs) ++uses[value];
    for (const Member& member : list) {
      for (const int value : member.inputs) ++uses[value];
    }
    return uses;
  }
};

// The position of the last head, or -1.
inline int LastHead(const Program& program) {
  int step = static_cast<int>(program.size()) - 1;
  while (step >= 0 && !program[step].is_head()) --step;
  return step;
}

// The value that the last head reads, if no other step does. Otherwise -1.
inline int SoleSource(const Member& member) {
  const Program& program = member.program;
  const int head = LastHead(program);
  if (head < 0) return -1;
  const Step& source = program[program[head].arguments[0]];
  if (source.kind != StepKind::kInput) return -1;
  int readers = 0;
  for (const Step& step : program) {
    for (const int argument : step.arguments)
      readers +=
          program[argument].kind == StepKind::kInput && program[argument].numbers == source.numbers;
  }
  return readers == 1 ? member.inputs[source.numbers[0]] : -1;
}

}  // namespace convxla

#endif  // OPS_ENGINE_SEQUENCE_MEMBER_H_
