#include "ops/cpu/algorithms.h"
#include "ops/cpu/direct/direct_filter_job.h"
#include "ops/cpu/direct/direct_job.h"

namespace convxla::cpu {
namespace {

class DirectAlgorithm : public Algorithm {
 public:
  using Algorithm::Algorithm;

  std::string Refusal(const Problem&, const Resources&) const override { return ""; }

  int64_t ScratchBytes(const Problem& problem, const Resources& resources) const override {
    return problem.kind == Kind::kBackwardFilter
               ? ScratchOfJobs<DirectFilterJob>(problem, resources)
               : ScratchOfJobs<DirectJob>(problem, resources);
  }

  double Cost(const Problem& problem, const Resources& resources) const override {
    return problem.kind == Kind::kBackwardFilter ? CostOfJobs<DirectFilterJob>(problem, resources)
                                                 : CostOfJobs<DirectJob>(problem, resources);
  }

  void Run(const Problem& problem, const Resources& resources, const Operands& operands,
           void* scratch, Device& device) const override {
    const Call call(problem, operands, scratch, device);
    problem.kind == Kind::kBackwardFilter ? RunJobs<DirectFilterJob>(call, resources)
                                          : RunJobs<DirectJob>(call, resources);
  }
};

}  // namespace

// On one row of pixels with one tap, the direct algorithm is a plain blocked GEMM.
std::shared_ptr<const Algorithm> Gemm() {
  Algorithm::Traits traits{"gemm"};
  traits.matrix_product = true;
  return std::make_shared<DirectAlgorithm>(traits);
}

std::shared_ptr<const Algorithm> Direct() {
  Algorithm::Traits traits{"direct"};
  traits.layout = Layout::kChannelsLast;
  traits.layout_optional = true;
  return std::make_shared<DirectAlgorithm>(traits);
}

}  // namespace convxla::cpu
