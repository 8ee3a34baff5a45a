#include "ops/gpu/kernels/depthwise.h"

#include <algorithm>

#include "ops/core/arithmetic.h"
#include "ops/gpu/algorithms/algorithms.h"
#include "ops/gpu/algorithms/arguments.h"
#include "ops/gpu/algorithms/passes.h"

namespace convxla::gpu {
namespace {

using kernels::kDepthwiseVectors;
using kernels::kDepthwiseWorkers;

class Depthwise : public Algorithm {
 public:
  Depthwise(Traits traits, int length, int multiprocessors)
      : Algorithm(std::move(traits)), length_(length), multiprocessors_(multiprocessors) {}

  std::string Refusal(const Problem& problem, const Resources&) const override {
    if (problem.group_in_channels() != 1 || problem.group_out_channels() != 1)
      return "takes one input and one output channel in each group";
    if (IsInteger(problem.type) || problem.type == DType::kF64)
      return "takes float32, float16 and bfloat16";
    const Axis &y = problem.axes[1], &x = problem.axes[2];
    if (x.stride > 2 || x.filter > 11 || x.window() > 64 || y.filter > kDepthwiseWorkers)
      return "takes filters of up to 32x11, with a stride of up to 2 and a window of 64 across";
    return SmallImageRefusal(problem);
  }

  std::unique_ptr<Executable> Compile(const Problem& problem, const Resources&) const override {
    const Axis &y = problem.axes[1], &x = problem.axes[2];
    const std::string kernel =
        Instance("Depthwise", KernelKind(problem), problem.type, Lanes(problem), length_, y.filter,
                 x.filter, x.stride, x.dilation);
    const int64_t parts = problem.kind == Kind::kBackwardFilter ? Parts(problem) : 0;
    return MakeExecutable({/*cost=*/1, parts * problem.filter().elements() * 4},
                          [=](const Operands& operands, void* scratch, Device& device) {
                            Run(problem, kernel, operands, scratch, device);
                          });
  }

 private:
  void Run(const Problem& problem, const std::string& kernel, const Operands& operands,
           void* scratch, Device& device) const {
    RequireAligned(operands);
    KernelQueue& queue = dynamic_cast<KernelQueue&>(device);
    const Axis &y = problem.axes[1], &x = problem.axes[2];
    const int lanes = Lanes(problem);
    kernels::DepthwiseArguments a{operands.input, operands.filter, operands.output};
    a.channels = problem.in_channels;
    a.in_height = y.input;
    a.in_width = x.input;
    a.out_height = y.output();
    a.out_width = x.output();
    a.top = y.pad_low;
    a.left = x.pad_low;
    a.row_dilation = y.dilation;
    a.row_stride = MakeDivisor(y.stride);
    a.vectors = MakeDivisor(a.channels / lanes);
    a.strips = MakeDivisor(Strips(problem));
    a.rows = MakeDivisor(Rows(problem));
    a.tasks = problem.batch * a.rows.value * a.strips.value;
    if (problem.kind != Kind::kBackwardFilter) {
      a.result = ArgumentsOfResult(problem, operands);
      a.tasks *= a.vectors.value;
      return queue.Launch({kernel,
                           {CeilDiv(a.tasks, kernels::kDepthwiseThreads), 1, 1},
                           kernels::kDepthwiseThreads,
                           0,
                           &a});
    }
    constexpr int kThreads = kDepthwiseVectors * kDepthwiseWorkers;
    const int64_t parts = Parts(problem);
    a.result = ArgumentsOfParts(problem, scratch);
    a.tasks_per_part = CeilDiv(a.tasks, parts);
    queue.Launch({kernel,
                  {CeilDiv(a.vectors.value, kDepthwiseVectors), parts, 1},
                  kThreads,
                  kThreads * lanes * x.filter * 4,
                  &a});
    LaunchSum(queue, problem, scratch, parts, operands);
  }

  static int Lanes(const Problem& problem) { return problem.in_channels % 4 ? 1 : 4; }
  static int64_t Rows(const Problem& problem) {
    return problem.kind == Kind::kBackwardInput ? problem.axes[1].input : problem.axes[1].output();
  }
  int64_t Strips(const Problem& problem) const {
    const Axis& x = problem.axes[2];
    return CeilDiv(
        problem.kind == Kind::kBackwardInput ? x.input + x.pad_low % x.stride : x.output(),
        length_);
  }
  // Enough for a few blocks on each multiprocessor, if each team then has a strip.
  int64_t Parts(const Problem& problem) const {
    const int64_t blocks = CeilDiv(problem.in_channels, kDepthwiseVectors * Lanes(problem));
    const int64_t strips = problem.batch * Rows(problem) * Strips(problem);
    return std::clamp<int64_t>(4 * multiprocessors_ / blocks, 1,
                               CeilDiv(strips, kDepthwiseWorkers / problem.axes[1].filter));
  }

  int length_, multiprocessors_;
};

}  // namespace

AlgorithmList DepthwiseAlgorithms(const DeviceDescription& device) {
  AlgorithmList algorithms;
  for (const int length : {4, 8, 2}) {
    Algorithm::Traits traits{Concat("depthwise_", length)};
    traits.any_type = true;
    traits.layout = Layout::kChannelsLast;
    algorithms.push_back(std::make_shared<Depthwise>(traits, length, device.multiprocessors));
  }
  return algorithms;
}

}  // namespace convxla::gpu
