#include "ops/engine/region/heads.h"

#include "ops/core/error.h"
#include "ops/cpu/call.h"
#include "ops/cpu/elementwise/pooling.h"
#include "ops/cpu/instruction_set.h"
#include "ops/engine/region/epilogue_match.h"

namespace convxla {
namespace {

// A dense layer with no more rows is bound by memory, and its matrix may be too large to copy for
// a timing.
constexpr int64_t kUntimedRows = 16;
// On no more channels, storing the result is much of a convolution's work, and a timing finds
// little.
constexpr int64_t kImageChannels = 4;

class Convolution : public Head {
 public:
  Convolution(const ShapedProgram& program, int head, const EpilogueMatch& match, Timing timing)
      : Head(match.last),
        program_(program),
        head_(head),
        match_(match),
        filter_(program[program[head].arguments[1]].numbers[0]),
        primitive_(match.problem, timing) {}

  const Problem* problem() const override { return &match_.problem; }

  std::unique_ptr<Head> ForPart(const Problem& part) const override {
    EpilogueMatch match = match_;
    match.problem = part;
    return std::make_unique<Convolution>(program_, head_, match, Timing::kNever);
  }

  void Run(const RegionCall& call, const void* source, void* result, Sequel* sequel,
           int64_t first_element) const override {
    Operands operands = match_.scalars;
    operands.input = const_cast<void*>(source);
    operands.filter = const_cast<void*>(call.inputs[filter_]);
    operands.output = result;
    if (match_.problem.kind == Kind::kBackwardInput) std::swap(operands.input, operands.output);
    if (match_.problem.kind == Kind::kBackwardFilter) std::swap(operands.filter, operands.output);
    thread_local std::vector<double> rooms[3];
    operands.offset = Vector(call, match_.offset, rooms[0]);
    operands.channel_scale = Vector(call, match_.scale, rooms[1]);
    operands.bias = Vector(call, match_.bias, rooms[2]);
    if (match_.side_input >= 0) {
      operands.side_input = static_cast<char*>(Data(call, match_.side_input)) +
                            first_element * SizeOf(match_.problem.epilogue.side_type);
    }
    operands.sequel = sequel;
    operands.padding_value = static_cast<int8_t>(program_[head_].value);
    const bool keeps = call.keeping && call.keeping[filter_];
    primitive_.Run(operands, call.config, call.device, call.scratch,
                   keeps ? &*call.keeping[filter_] : nullptr);
  }

 private:
  void* Data(const RegionCall& call, int input) const {
    return const_cast<void*>(call.inputs[program_[input].numbers[0]]);
  }

  // A term as the engine takes it. `room` is used unless it is in that form already.
  void* Vector(const RegionCall& call, ChannelTerm term, std::vector<double>& room) const {
    if (!term) return nullptr;
    const Step& step = program_[term.step];
    const DType type = match_.problem.vector_type();
    const int64_t channels = match_.problem.out_channels;
    const bool is_constant = step.kind == StepKind::kConstant;
    const bool is_vector = !is_constant && program_.elements(term.step) == channels;
    if (is_vector && step.type == type && !term.negated) return Data(call, term.step);
    room.resize(std::max<size_t>(room.size(), channels));
    if (is_vector && SizeOf(step.type) < 4 && type == DType::kF32 && !term.negated) {
      cpu::ActiveKernels().f32.gather(
          {Data(call, term.step), step.type, 1, 0, channels, 1, room.data(), channels, channels});
      return room.data();
    }
    for (int64_t i = 0; i < channels; ++i) {
      const double value = is_constant
                               ? step.value
                               : LoadElement(Data(call, term.step), step.type, is_vector ? i : 0);
      StoreElement(room.data(), type, i, term.negated ? -value : value);
    }
    return room.data();
  }

  const ShapedProgram& program_;
  const int head_;
  const EpilogueMatch match_;
  const int64_t filter_;  // Among the inputs.
  mutable Primitive primitive_;
};

class Pool : public Head {
 public:
  Pool(int step, const Problem& problem, cpu::Pooling pooling)
      : Head(step), problem_(problem), pooling_(pooling) {}

  const Problem* problem() const override { return &problem_; }
  std::unique_ptr<Head> ForPart(const Problem& part) const override {
    return std::make_unique<Pool>(last(), part, pooling_);
  }

  void Run(const RegionCall& call, const void* source, void* result, Sequel*,
           int64_t) const override {
    cpu::Pool(problem_, pooling_, source, result, static_cast<cpu::CpuDevice&>(call.device));
  }

 private:
  const Problem problem_;
  const cpu::Pooling pooling_;
};

class PoolGradient : public Head {
 public:
  PoolGradient(const ShapedProgram& program, int head)
      : Head(head), problem_(program.ProblemOf(head)) {
    const Step& step = program[head];
    if (step.kind != StepKind::kMaxPoolGradient) return;
    input_ = program[step.arguments[1]].numbers[0];
    output_ = program[step.arguments[2]].numbers[0];
  }

  void Run(const RegionCall& call, const void* source, void* result, Sequel*,
           int64_t) const override {
    const auto data = [&](int64_t i) { return i < 0 ? nullptr : call.inputs[i]; };
    cpu::Unpool(problem_, {data(input_), data(output_), source, result},
                static_cast<cpu::CpuDevice&>(call.device));
  }

 private:
  const Problem problem_;
  int64_t input_ = -1, output_ = -1;  // Of a maximum, among the region's inputs.
};

class Mean : public Head {
 public:
  Mean(const ShapedProgram& program, int head) : Head(head) {
    const Step& step = program[head];
    const Shape& shape = program.shape(step.arguments[0]);
    const auto first = shape.begin() + step.numbers[0], end = shape.begin() + step.numbers[1] + 1;
    outer_ = Elements({shape.begin(), first});
    count_ = Elements({first, end});
    inner_ = Elements({end, shape.end()});
  }

  void Run(const RegionCall& call, const void* source, void* result, Sequel*,
           int64_t) const override {
    cpu::Sum(outer_, count_, inner_, count_, static_cast<const float*>(source),
             static_cast<float*>(result), static_cast<cpu::CpuDevice&>(call.device));
  }

 private:
  int64_t outer_, count_, inner_;
};

}  // namespace

std::unique_ptr<Head> MakeHead(const ShapedProgram& program, int head, int root, Timing timing) {
  const Step& step = program[head];
  if (step.has_filter() || step.kind == StepKind::kDenseMatrixGradient) {
    const Problem problem = program.ProblemOf(head);
    problem.Validate();
    const EpilogueMatch match =
        problem.is_forward()
            ? MatchEpilogue(program, head, root, problem.in_channels <= kImageChannels)
            : EpilogueMatch{problem, head};
    // A problem's text has no words for this.
    if (match.problem.rounds_floats_to_int8()) timing = Timing::kNever;
    const bool is_dense = step.kind >= StepKind::kDense;
    if (is_dense && problem.output_pixels() <= kUntimedRows) timing = Timing::kNever;
    return std::make_unique<Convolution>(program, head, match, timing);
  }
  const bool is_maximum =
      step.kind == StepKind::kMaxPool || step.kind == StepKind::kMaxPoolGradient;
  const bool type_fits = is_maximum ? cpu::ComputesInFloat32(step.type) : step.type == DType::kF32;
  Require(type_fits && step.geometry.rank() <= 2,
          "pooling takes float32, or for a maximum a half type, in at most two dimensions");
  if (step.kind == StepKind::kMean) return std::make_unique<Mean>(program, head);
  if (step.arguments.size() > 1) return std::make_unique<PoolGradient>(program, head);
  return std::make_unique<Pool>(head, program.ProblemOf(head),
                                cpu::Pooling{is_maximum, step.numbers.back() != 0});
}

}  // namespace convxla
