#include "ops/engine/region/gpu_stage.h"

#include "ops/core/error.h"
#include "ops/cpu/cpu_device.h"

namespace convxla {

GpuStage::GpuStage(const ShapedProgram& program, Timing timing) : program_(program) {
  const int root = program.result();
  const std::vector<int> uses = program.Uses({root});
  for (int step = 0; step <= root; ++step) {
    if (uses[step] > 0 && program[step].kind == StepKind::kConvolution) head_ = step;
  }
  if (head_ >= 0) {
    Require(program[program[head_].arguments[0]].kind == StepKind::kInput,
            "on a GPU, a region's convolution reads one of its inputs");
    match_ = MatchEpilogue(program, head_, root);
    match_.problem.Validate();
    primitive_.emplace(match_.problem, timing);
  }
  if (program.elements(root) == 0) return;
  PlanTerm(match_.offset, offset_);
  PlanTerm(match_.scale, scale_);
  PlanTerm(match_.bias, bias_);
  if (match_.last != root) pass_.emplace(program, match_.last, program.shape(root));
}

void GpuStage::PlanTerm(ChannelTerm term, Term& planned) const {
  if (!term) return;
  Step step = program_[term.step];
  const DType type = match_.problem.vector_type();
  const int64_t channels = match_.problem.out_channels, count = program_.elements(term.step);
  if (step.kind == StepKind::kInput) planned.input = std::exchange(step.numbers[0], 0);
  if (planned.input >= 0 && count == channels && step.type == type && !term.negated) return;
  const Operation operation = term.negated ? Operation::kNeg : Operation::kCast;
  const ShapedProgram conversion({step, {StepKind::kOperation, type, {0}, {}, operation}},
                                 {{count}});
  planned.conversion.emplace(conversion, -1, Shape{channels});
}

void GpuStage::Convolve(const RegionCall& call, void* sums) const {
  const auto index = [&](int step) { return program_[step].numbers[0]; };
  const auto data = [&](int step) { return const_cast<void*>(call.inputs[index(step)]); };
  std::vector<Memory> converted;
  const auto vector = [&](const Term& term) {
    const void* const input = term.input < 0 ? nullptr : call.inputs[term.input];
    if (!term.conversion) return const_cast<void*>(input);
    const int64_t bytes = match_.problem.out_channels * SizeOf(match_.problem.vector_type());
    void* const room = converted.emplace_back(cpu::AllocateOrThrow(call.device, bytes)).get();
    term.conversion->Run(call.device, &input, nullptr, room);
    return room;
  };
  const std::vector<int>& arguments = program_[head_].arguments;
  Operands operands = match_.scalars;
  operands.input = data(arguments[0]);
  operands.filter = data(arguments[1]);
  operands.output = sums;
  operands.offset = vector(offset_);
  operands.channel_scale = vector(scale_);
  operands.bias = vector(bias_);
  if (match_.side_input >= 0) operands.side_input = data(match_.side_input);
  const auto* const keeping = call.keeping ? &call.keeping[index(arguments[1])] : nullptr;
  primitive_->Run(operands, call.config, call.device, call.scratch,
                  keeping && *keeping ? &**keeping : nullptr);
}

void GpuStage::Run(const RegionCall& call, void* result) const {
  const int root = program_.result(), last = match_.last;
  if (program_.elements(root) == 0) return;
  Memory apart;
  if (head_ >= 0) {
    if (program_.shape(last) != program_.shape(root) || program_[last].type != program_[root].type)
      apart = cpu::AllocateOrThrow(call.device, program_.bytes(last));
    Convolve(call, apart ? apart.get() : result);
  }
  if (pass_) pass_->Run(call.device, call.inputs, apart ? apart.get() : result, result);
}

}  // namespace convxla
