#include "ops/gpu/algorithms/algorithms.h"
#include "ops/gpu/algorithms/arguments.h"
#include "ops/gpu/algorithms/passes.h"

namespace convxla::gpu {
namespace {

class Naive : public Algorithm {
 public:
  using Algorithm::Algorithm;

  std::string Refusal(const Problem& problem, const Resources&) const override {
    return problem.type == DType::kI32 ? "there is no int32 convolution for GPUs" : "";
  }

  std::unique_ptr<Executable> Compile(const Problem& problem, const Resources&) const override {
    return MakeExecutable({/*cost=*/100}, [=](const Operands& operands, void*, Device& device) {
      Run(problem, operands, device);
    });
  }

 private:
  static void Run(const Problem& problem, const Operands& operands, Device& device) {
    kernels::ConvolutionArguments arguments{
        problem.result().elements(), ToTensor(problem.input(), operands.input),
        ToTensor(problem.filter(), operands.filter), ToTensor(problem.output(), operands.output)};
    for (int i = 0; i < 3; ++i) {
      arguments.stride[i] = problem.axes[i].stride;
      arguments.dilation[i] = problem.axes[i].dilation;
      arguments.pad[i] = problem.axes[i].pad_low;
    }
    arguments.kind = KernelKind(problem);
    arguments.fused = problem.kind == Kind::kFused;
    arguments.epilogue = ArgumentsOfResult(problem, operands);
    LaunchOverElements(dynamic_cast<KernelQueue&>(device), "EachElement<ConvolutionArguments>",
                       arguments.count, &arguments);
  }
};

}  // namespace

std::shared_ptr<const Algorithm> NaiveAlgorithm() {
  Algorithm::Traits traits{"naive"};
  traits.any_type = true;
  return std::make_shared<Naive>(traits);
}

}  // namespace convxla::gpu
