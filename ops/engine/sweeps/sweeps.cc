#include "ops/engine/sweeps/sweeps.h"

#include <algorithm>
#include <map>

#include "ops/cpu/elementwise/pass.h"
#include "ops/engine/sweeps/schedule.h"

namespace convxla {
namespace {

// Its inputs are numbered as the sweep's operands are.
cpu::Pass PassOf(const Values& values, const Sweep& sweep) {
  Program program;
  std::vector<Shape> inputs;
  std::map<int, int> steps;
  cpu::Pass::Goal goal{sweep.shape};
  const auto last = [&] { return static_cast<int>(program.size()) - 1; };
  for (const Operand& operand : sweep.read) {
    const Value& source = values[operand.source];
    const Shape& whole =
        source.kind == Value::kCrop ? values[source.arguments[0]].shape : source.shape;
    program.push_back({StepKind::kInput, source.type, {}, {static_cast<int64_t>(inputs.size())}});
    inputs.push_back(whole);
    for (int64_t axis = 0; axis < static_cast<int64_t>(source.begin.size()); ++axis) {
      program.push_back({StepKind::kSlice,
                         source.type,
                         {last()},
                         {axis, 1, 3, source.begin[axis], source.sizes[axis], -1}});
    }
    while (goal.shape.size() < whole.size()) goal.shape.insert(goal.shape.begin(), 1);
    steps[operand.value] = last();
  }
  for (const int v : sweep.computed) {
    const Value& value = values[v];
    Step step{value.kind == Value::kConstant ? StepKind::kConstant : StepKind::kOperation,
              value.type,
              {},
              {},
              value.operation,
              value.constant};
    for (const int argument : value.arguments) step.arguments.push_back(steps.at(argument));
    program.push_back(std::move(step));
    steps[v] = last();
  }
  for (const int stored : sweep.stored) goal.stored.push_back(steps.at(stored));
  for (const int sum : sweep.sums) {
    goal.summed.push_back(steps.at(values[sum].arguments[0]));
    goal.sum_shape = values[sum].sizes;
  }
  return cpu::Pass(ShapedProgram(std::move(program), inputs), goal);
}

}  // namespace

struct Sweeps::Planned {
  cpu::Pass pass;
  int64_t elements;
  std::vector<int> buffers;  // Of its inputs, and then of its results.
  size_t inputs;
};

Sweeps::Sweeps(const Program& program, const std::vector<Shape>& inputs,
               const std::vector<int>& results)
    : inputs_(inputs.size()) {
  const ShapedProgram shaped(program, inputs);
  Values values = Lower(shaped, results);
  const std::vector<Sweep> sweeps = Schedule(values);

  // How many reads of each value's memory are still to come.
  std::vector<int> reads(values.size());
  for (const int result : values.results) ++reads[values.StorageOf(result)];
  for (const Sweep& sweep : sweeps) {
    for (const Operand& operand : sweep.read) ++reads[values.StorageOf(operand.source)];
  }
  std::vector<int> buffers;
  for (const Value& value : values.list) buffers.push_back(value.input);
  const auto add_room = [&](int value, int donor) {
    rooms_.push_back({values[value].type, Elements(values[value].shape), donor});
    return static_cast<int>(inputs.size() + rooms_.size()) - 1;
  };

  for (const Sweep& sweep : sweeps) {
    Planned planned{PassOf(values, sweep), Elements(sweep.shape), {}, sweep.read.size()};
    for (const Operand& operand : sweep.read)
      planned.buffers.push_back(buffers[values.StorageOf(operand.source)]);
    for (size_t i = 0; i < sweep.stored.size(); ++i) {
      const int value = sweep.stored[i];
      const std::vector<int> reusable = planned.pass.reusable_inputs(i);
      const auto storage = [&](int input) { return values.StorageOf(sweep.read[input].source); };
      const auto found = std::find_if(reusable.begin(), reusable.end(), [&](int input) {
        return reads[storage(input)] == 1 &&
               Elements(values[storage(input)].shape) == planned.elements;
      });
      if (found == reusable.end()) {
        buffers[value] = add_room(value, -1);
      } else {
        const int old = storage(*found);
        reads[old] = 0;
        buffers[value] = values[old].input < 0 ? buffers[old] : add_room(value, values[old].input);
      }
      planned.buffers.push_back(buffers[value]);
    }
    for (const int sum : sweep.sums) planned.buffers.push_back(buffers[sum] = add_room(sum, -1));
    for (const Operand& operand : sweep.read) --reads[values.StorageOf(operand.source)];
    passes_.push_back(std::make_unique<Planned>(std::move(planned)));
  }
  for (size_t i = 0; i < results.size(); ++i) {
    const int storage = values.StorageOf(values.results[i]);
    if (buffers[storage] < 0) buffers[storage] = add_room(storage, -1);  // It is empty.
    results_.push_back({buffers[storage], shaped.shape(results[i])});
  }
}

Sweeps::~Sweeps() = default;

int Sweeps::CountPasses(int64_t elements) const {
  return std::count_if(passes_.begin(), passes_.end(),
                       [&](const auto& planned) { return planned->elements >= elements; });
}

void Sweeps::Run(void* const* buffers, Device& device) const {
  for (size_t i = 0; i < rooms_.size(); ++i)
    cpu::AdviseHugePages(buffers[inputs_ + i], rooms_[i].elements * SizeOf(rooms_[i].type));
  std::vector<void*> own;
  for (const auto& planned : passes_) {
    own.clear();
    for (const int buffer : planned->buffers) own.push_back(buffers[buffer]);
    planned->pass.RunAll({own.data(), nullptr, own.data() + planned->inputs},
                         static_cast<cpu::CpuDevice&>(device));
  }
}

}  // namespace convxla
