#include "ops/engine/region/epilogue_match.h"

#include <algorithm>
#include <utility>

namespace convxla {
namespace {

// Takes one step after another, each of which is the only use of the one before.
class Matcher {
 public:
  Matcher(const ShapedProgram& program, int head, bool floats_give_int8)
      : program_(program),
        head_(head),
        match_{program.ProblemOf(head), head},
        may_give_int8_(quantized() || (floats_give_int8 && match_.problem.type == DType::kF32)) {}

  EpilogueMatch Match(int root) {
    EpilogueMatch longest = match_;
    const std::vector<int> uses = program_.Uses({root});
    for (int step = head_ + 1; step <= root && uses[match_.last] == 1; ++step) {
      const std::vector<int>& arguments = program_[step].arguments;
      if (uses[step] == 0 || !std::count(arguments.begin(), arguments.end(), match_.last)) continue;
      if (program_.shape(step) != program_.shape(head_) || !Take(program_[step])) break;
      match_.last = step;
      const DType type = program_[step].type;
      if (type == DType::kI8 || (!rounds_ && (quantized() || type == match_.problem.type)))
        longest = Completed(type);
    }
    return longest;
  }

 private:
  bool quantized() const { return match_.problem.type == DType::kI8; }
  Epilogue& epilogue() { return match_.problem.epilogue; }

  EpilogueMatch Completed(DType type) const {
    EpilogueMatch match = match_;
    Epilogue& epilogue = match.problem.epilogue;
    epilogue.channel_scale = bool{match.scale};
    epilogue.bias = bool{match.bias};
    epilogue.side_input = match.side_input >= 0;
    epilogue.out_type = type;
    if (type == DType::kI8 && !to_nearest_) epilogue.rounding = Rounding::kTruncate;
    const bool bare = !match.scale && !match.bias && !epilogue.side_input &&
                      epilogue.activation == Activation::kNone;
    match.problem.kind = Kind::kFused;
    if (bare && !quantized() && type != DType::kI8)
      match.problem = match.problem.WithoutEpilogue(DType::kF32);
    return match;
  }

  bool Take(const Step& step) {
    const DType from = program_[match_.last].type;
    if (step.kind != StepKind::kOperation || from == DType::kI8) return false;
    if (step.Is(Operation::kCast)) {
      if (step.type == DType::kI8) return from == DType::kF32 && (quantized() || rounds_);
      return step.type == match_.problem.vector_type() ||
             (!quantized() && step.type == match_.problem.type);
    }
    if (from == DType::kI32 || step.type != from) return false;
    const bool comes_first = step.arguments[0] == match_.last;
    const int other = comes_first ? step.arguments.back() : step.arguments[0];
    if (may_give_int8_ && TakeRounding(step, program_[other])) return rounds_ = true;
    if (rounds_ || epilogue().activation != Activation::kNone) return false;
    if (step.Is(Operation::kAdd)) return TakeAddend(other, false);
    if (step.Is(Operation::kSub)) return comes_first && TakeAddend(other, true);
    if (step.Is(Operation::kMul)) return TakeFactor(other);
    if (step.Is(Operation::kLeakyRelu)) {
      if (program_[step.arguments[1]].kind != StepKind::kConstant) return false;
      match_.scalars.slope = program_[other].value;
    }
    const auto *const first = std::begin(kActivationOperations), *const end = std::end(
                                                                     kActivationOperations);
    const auto* const found = std::find(first, end, step.operation);
    if (found != end) epilogue().activation = static_cast<Activation>(found - first);
    return found != end;
  }

  // What storing an int8 result does anyway.
  bool TakeRounding(const Step& step, const Step& other) {
    to_nearest_ |= step.Is(Operation::kRound);
    const bool clamps =
        other.kind == StepKind::kConstant && ((step.Is(Operation::kMax) && other.value == -128) ||
                                              (step.Is(Operation::kMin) && other.value == 127));
    return clamps || step.Is(Operation::kRound);
  }

  bool TakeFactor(int step) {
    const ChannelTerm factor = AsChannelTerm(step, false);
    if (!factor || match_.scale || match_.side_input >= 0 || (match_.bias && quantized()))
      return false;
    match_.offset = std::exchange(match_.bias, {});
    match_.scale = factor;
    return true;
  }

  bool TakeAddend(int step, bool negated) {
    if (const ChannelTerm term = AsChannelTerm(step, negated)) {
      if (match_.bias) return false;
      match_.bias = term;
      return true;
    }
    double weight = negated ? -1 : 1;
    if (program_[step].Is(Operation::kMul)) {
      const std::vector<int>& factors = program_[step].arguments;
      const bool weight_first = program_[factors[0]].kind == StepKind::kConstant;
      const Step& constant = program_[factors[!weight_first]];
      if (constant.kind != StepKind::kConstant) return false;
      weight *= constant.value;
      step = factors[weight_first];
    }
    step = BeforeWidening(step);
    const DType type = program_[step].type;
    const bool type_fits = type == match_.problem.type || (quantized() && type == DType::kF32);
    if (match_.side_input >= 0 || program_[step].kind != StepKind::kInput || !type_fits ||
        Extent(step) != convxla::Extent::kWhole) {
      return false;
    }
    match_.side_input = step;
    match_.scalars.side_scale = weight;
    match_.scalars.side_last = bool{match_.bias};
    epilogue().side_type = type;
    return true;
  }

  convxla::Extent Extent(int step) const {
    return ExtentOf(program_[head_].geometry, program_.shape(step), program_.shape(head_));
  }

  int BeforeWidening(int index) const {
    const Step& step = program_[index];
    if (!step.Is(Operation::kCast) || step.type != DType::kF32) return index;
    return SizeOf(program_[step.arguments[0]].type) < 4 ? step.arguments[0] : index;
  }

  ChannelTerm AsChannelTerm(int step, bool negated) const {
    if (Extent(step) != convxla::Extent::kPerChannel) return {};
    step = BeforeWidening(step);
    if (program_[step].kind == StepKind::kSpread) step = program_[step].arguments[0];
    const StepKind kind = program_[step].kind;
    if (kind != StepKind::kConstant && kind != StepKind::kInput) return {};
    return {step, negated};
  }

  const ShapedProgram& program_;
  const int head_;
  EpilogueMatch match_;
  const bool may_give_int8_;
  // Whether steps have been taken that are right only if a cast to int8 follows.
  bool rounds_ = false, to_nearest_ = false;
};

}  // namespace

EpilogueMatch MatchEpilogue(const ShapedProgram& program, int head, int root,
                            bool floats_give_int8) {
  return Matcher(program, head, floats_give_int8).Match(root);
}

}  // namespace convxla
