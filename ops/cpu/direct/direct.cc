#include "ops/cpu/algorithms.h"
#include "ops/cpu/direct/direct_filter_job.h"
#include "ops/cpu/direct/direct_job.h"

namespace convxla::cpu {
namespace {

class DirectAlgorithm : public Algorithm {
 public:
  using Algorithm::Algorithm;

  std::string Refusal(const Problem&, const Resources&) const override { return ""; }

  std::unique_ptr<Executable> Compile(const Problem& problem,
                                      const Resources& resources) const override {
    if (problem.kind == Kind::kBackwardFilter)
      return std::make_unique<Jobs<DirectFilterJob>>(problem, resources);
    return std::make_unique<Jobs<DirectJob>>(problem, resources);
  }
};

}  // namespace

std::unique_ptr<Executable> CompileDirect(const Problem& problem, const Resources& resources) {
  return DirectAlgorithm(Algorithm::Traits()).Compile(problem, resources);
}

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
