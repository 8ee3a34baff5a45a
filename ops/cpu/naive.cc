// The definition itself, for when there is no scratch at all.
#include "ops/core/reference.h"
#include "ops/cpu/algorithms.h"
#include "ops/cpu/call.h"

namespace convxla::cpu {
namespace {

class NaiveAlgorithm : public Algorithm {
 public:
  NaiveAlgorithm() : Algorithm({"naive"}) {}

  std::string Refusal(const Problem&, const Resources&) const override { return ""; }

  std::unique_ptr<Executable> Compile(const Problem& problem,
                                      const Resources& resources) const override {
    const double cost = 4 * problem.multiply_adds() + 300. * problem.result().elements();
    return MakeExecutable({cost}, [=](const Operands& operands, void* scratch, Device& device) {
      const Split pieces{problem.result().elements(), 256};
      Call(problem, operands, scratch, device)
          .ParallelFor(pieces.count(), resources.threads, [&](int64_t i, int) {
            RunReference(problem, operands, pieces[i].begin, pieces[i].end());
          });
    });
  }
};

}  // namespace

std::shared_ptr<const Algorithm> Naive() { return std::make_shared<NaiveAlgorithm>(); }

}  // namespace convxla::cpu
