#include "ops/engine/region/heads.h"

#include <algorithm>

#include "ops/core/error.h"
#include "ops/cpu/call.h"
#include "ops/cpu/elementwise/int8_pooling.h"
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

void RequirePoolingType(const Step& step) {
  const bool is_average =
      step.kind == StepKind::kAveragePool || step.kind == StepKind::kAveragePoolGradient;
  Require(is_average ? step.type == DType::kF32 : cpu::ComputesInFloat32(step.type),
          "pooling takes float32, or for a maximum or a mean a half type");
}

class Convolution : public Head {
 public:
  Convolution(const ShapedProgram& program, int head, const EpilogueMatch& match, Timing timing)
      : Head(match.last),
        program_(program),
        head_(head),
        match_(match),
        filter_(program[program[head].arguments[1]].numbers[0]),
        terms_{TermOf(match.offset), TermOf(match.scale), TermOf(match.bias)},
        side_input_(match.side_input < 0 ? -1 : program[match.side_input].numbers[0]),
        padding_value_(static_cast<int8_t>(program[head].value)),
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
    operands.offset = Vector(call, 0);
    operands.channel_scale = Vector(call, 1);
    operands.bias = Vector(call, 2);
    if (side_input_ >= 0) {
      operands.side_input = static_cast<char*>(const_cast<void*>(call.inputs[side_input_])) +
                            first_element * SizeOf(match_.problem.epilogue.side_type);
    }
    operands.sequel = sequel;
    operands.padding_value = padding_value_;
    const bool keeps = call.keeping && call.keeping[filter_];
    primitive_.Run(operands, call.config, call.device, call.scratch,
                   keeps ? &*call.keeping[filter_] : nullptr);
  }

 private:
  // All that a run needs of the program is copied, as that has left the cache by the next call.
  struct Term {
    bool is_given = false, negated = false, is_vector = false;
    int64_t input = -1;  // Or else it is the constant.
    DType type = DType::kF32;
    double constant = 0;
  };

  Term TermOf(ChannelTerm term) const {
    if (!term) return {};
    const Step& step = program_[term.step];
    const bool is_input = step.kind != StepKind::kConstant;
    return {.is_given = true,
            .negated = term.negated,
            .is_vector = is_input && program_.elements(term.step) == match_.problem.out_channels,
            .input = is_input ? step.numbers[0] : -1,
            .type = step.type,
            .constant = step.value};
  }

  // One of terms_, as the engine takes it.
  void* Vector(const RegionCall& call, int number) const {
    const Term& term = terms_[number];
    if (!term.is_given) return nullptr;
    const DType type = match_.problem.vector_type();
    const void* const data = term.input < 0 ? nullptr : call.inputs[term.input];
    if (term.is_vector && term.type == type && !term.negated) return const_cast<void*>(data);
    thread_local std::vector<double> rooms[kTerms];
    std::vector<double>& room = rooms[number];
    const int64_t channels = match_.problem.out_channels;
    room.resize(std::max<size_t>(room.size(), channels));
    if (term.is_vector && SizeOf(term.type) < 4 && type == DType::kF32 && !term.negated) {
      cpu::ActiveKernels().f32.gather(
          {data, term.type, 1, 0, channels, 1, room.data(), channels, channels});
      return room.data();
    }
    for (int64_t i = 0; i < channels; ++i) {
      const double value =
          term.input < 0 ? term.constant : LoadElement(data, term.type, term.is_vector ? i : 0);
      StoreElement(room.data(), type, i, term.negated ? -value : value);
    }
    return room.data();
  }

  static constexpr int kTerms = 3;
  const ShapedProgram& program_;
  const int head_;
  const EpilogueMatch match_;
  const int64_t filter_;      // Among the inputs.
  const Term terms_[kTerms];  // The offset, the scale and the bias.
  const int64_t side_input_;  // Among the inputs, or -1.
  const int8_t padding_value_;
  mutable Primitive primitive_;
};

class Pool : public Head {
 public:
  Pool(const ShapedProgram& program, int head)
      : Head(head), step_(program[head]), problem_(program.ProblemOf(head)) {
    const bool is_maximum = step_.kind == StepKind::kMaxPool;
    picks_ = !is_maximum && std::all_of(problem_.axes.begin(), problem_.axes.end(), [](Axis axis) {
      return axis.filter == 1 && axis.pad_low == 0 && axis.pad_high == 0;
    });
    if (!picks_ && !(is_maximum && step_.type == DType::kI8)) RequirePoolingType(step_);
  }

  void Run(const RegionCall& call, const void* source, void* result, Sequel*,
           int64_t) const override {
    auto& device = static_cast<cpu::CpuDevice&>(call.device);
    if (picks_) {
      cpu::PickPixels(problem_, SizeOf(step_.type), source, result, device);
    } else if (step_.type == DType::kI8) {
      cpu::MaxPoolInt8(problem_, static_cast<int8_t>(step_.value),
                       static_cast<const int8_t*>(source), static_cast<int8_t*>(result), device);
    } else {
      cpu::Pool(problem_, {step_.kind == StepKind::kMaxPool, step_.numbers.back() != 0}, source,
                result, device);
    }
  }

 private:
  const Step& step_;
  const Problem problem_;
  bool picks_;  // It is an average over one pixel.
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
  Mean(const ShapedProgram& program, int head) : Head(head), type_(program[head].type) {
    const Step& step = program[head];
    const Shape& shape = program.shape(step.arguments[0]);
    const auto first = shape.begin() + step.numbers[0], end = shape.begin() + step.numbers[1] + 1;
    outer_ = Elements({shape.begin(), first});
    count_ = Elements({first, end});
    inner_ = Elements({end, shape.end()});
  }

  void Run(const RegionCall& call, const void* source, void* result, Sequel*,
           int64_t) const override {
    cpu::Sum(outer_, count_, inner_, count_, type_, source, result,
             static_cast<cpu::CpuDevice&>(call.device));
  }

 private:
  const DType type_;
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
  Require(step.geometry.rank() <= 2, "pooling takes at most two dimensions");
  if (step.kind == StepKind::kMaxPool || step.kind == StepKind::kAveragePool)
    return std::make_unique<Pool>(program, head);
  RequirePoolingType(step);
  if (step.kind == StepKind::kMean) return std::make_unique<Mean>(program, head);
  return std::make_unique<PoolGradient>(program, head);
}

}  // namespace convxla
