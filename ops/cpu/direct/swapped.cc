// A filter gradient with few output channels, which would leave most lanes idle. At stride 1 it is
// the filter gradient of the convolution that goes the other way, flipped and transposed.
#include <cmath>

#include "ops/core/error.h"
#include "ops/cpu/algorithms.h"
#include "ops/cpu/call.h"

namespace convxla::cpu {
namespace {

Problem Reversed(Problem problem) {
  std::swap(problem.in_channels, problem.out_channels);
  for (Axis& axis : problem.axes) {
    axis.input = axis.output();
    axis.pad_low = axis.window() - 1 - axis.pad_low;
    axis.pad_high = axis.window() - 1 - axis.pad_high;
  }
  return problem;
}

// The reversed problem multiplies the other tensor by padding. That shows only in a result that is
// not finite, and such a call goes to `direct`.
class SwappedExecutable : public Executable {
 public:
  SwappedExecutable(const Problem& problem, const Resources& resources)
      : problem_(problem),
        reversed_(CompileDirect(Reversed(problem), resources)),
        direct_(CompileDirect(problem, resources)) {
    ScratchLayout scratch;
    scratch.Add(reversed_->needs().scratch_bytes);
    gradient_at_ = scratch.Add(problem.filter().bytes());
    constexpr double kCostOfMovingOne = 20;
    needs_ = {reversed_->needs().cost + kCostOfMovingOne * problem.filter().elements(),
              std::max(scratch.bytes(), direct_->needs().scratch_bytes)};
  }

  void Run(const Operands& operands, void* scratch, Device& device) const override {
    char* const gradient = At(scratch, gradient_at_);
    reversed_->Run({operands.output, gradient, operands.input}, scratch, device);
    const int64_t ins = problem_.in_channels, outs = problem_.out_channels;
    int64_t to = 0;
    for (int64_t tap = problem_.taps(); tap-- > 0;) {
      for (int64_t in = 0; in < ins; ++in) {
        for (int64_t out = 0; out < outs; ++out) {
          const double value = LoadElement(gradient, problem_.type, (tap * outs + out) * ins + in);
          if (!std::isfinite(value)) return direct_->Run(operands, scratch, device);
          StoreElement(operands.filter, problem_.type, to++, value);
        }
      }
    }
  }

 private:
  const Problem problem_;
  const std::unique_ptr<Executable> reversed_, direct_;
  int64_t gradient_at_;
};

class SwappedAlgorithm : public Algorithm {
 public:
  using Algorithm::Algorithm;

  std::string Refusal(const Problem& problem, const Resources&) const override {
    if (problem.kind != Kind::kBackwardFilter || IsInteger(problem.type) || problem.groups > 1)
      return "takes only an ungrouped filter gradient of floats";
    for (const Axis& axis : problem.axes) {
      const bool windows_meet_input = std::max(axis.pad_low, axis.pad_high) < axis.window() &&
                                      (axis.filter == 1 || axis.dilation <= axis.input);
      if (axis.stride > 1 || !windows_meet_input || std::min(axis.pad_low, axis.pad_high) < 0)
        return "takes no stride, no cropping and no window wholly in padding";
    }
    if (problem.out_channels >= std::min<int64_t>(problem.in_channels, 2 * kMaxLanes))
      return Concat("takes fewer output channels than input channels, and than ", 2 * kMaxLanes);
    return "";
  }

  std::unique_ptr<Executable> Compile(const Problem& problem,
                                      const Resources& resources) const override {
    return std::make_unique<SwappedExecutable>(problem, resources);
  }
};

}  // namespace

std::shared_ptr<const Algorithm> Swapped() {
  Algorithm::Traits traits{"direct_swapped"};
  traits.layout = Layout::kChannelsLast;
  return std::make_shared<SwappedAlgorithm>(traits);
}

}  // namespace convxla::cpu
