// Algorithms that misbehave, each in one way, and look to the cost model like the best there is.
// They take only problems with 13 input channels, so other tests never meet them.
#include <cstring>
#include <functional>
#include <vector>

#include "ops/core/error.h"
#include "ops/core/reference.h"
#include "ops/engine/engine.h"

namespace convxla::testing {
namespace {

constexpr int64_t kScratchBytes = 256;

struct Scene {
  const Problem& problem;
  const Operands& operands;
  char *result, *scratch;
  int64_t elements, bytes;
  void Solve(int64_t begin, int64_t end) const { RunReference(problem, operands, begin, end); }
  void Solve() const { Solve(0, elements); }
};

class Faulty : public Algorithm {
 public:
  Faulty(const char* name, std::function<void(const Scene&)> run)
      : Algorithm({name}), run_(std::move(run)) {}
  std::string Refusal(const Problem& problem, const Resources&) const override {
    return problem.in_channels == 13 ? "" : "only for tests";
  }
  std::unique_ptr<Executable> Compile(const Problem& problem, const Resources&) const override {
    return MakeExecutable({/*cost=*/1, kScratchBytes}, [=](const Operands& operands, void* scratch,
                                                           Device&) {
      run_({problem, operands, static_cast<char*>(operands.result(problem.kind)),
            static_cast<char*>(scratch), problem.result().elements(), problem.result().bytes()});
    });
  }

 private:
  std::function<void(const Scene&)> run_;
};

}  // namespace

extern "C" void testing_register_faulty_algorithms() {
  const auto add = [](const char* name, auto run) {
    RegisterCpuAlgorithm(std::make_shared<Faulty>(name, run));
  };
  add("writes_before", [](const Scene& s) { s.Solve(), s.result[-1] = 0; });
  add("writes_after", [](const Scene& s) { s.Solve(), s.result[s.bytes] = 0; });
  add("writes_past_scratch", [](const Scene& s) { s.Solve(), s.scratch[kScratchBytes] = 0; });
  add("wrong_result", [](const Scene& s) {
    s.Solve();
    const DType type = s.problem.result().type;
    for (int64_t i = 0; i < s.elements; ++i)
      StoreElement(s.result, type, i, 1.01 * LoadElement(s.result, type, i));
  });
  add("leaves_a_hole",
      [](const Scene& s) { s.Solve(0, s.elements / 3), s.Solve(s.elements / 3 + 1, s.elements); });
  add("fails_to_launch", [](const Scene&) { Fail(ErrorCode::kInternal, "no such luck"); });
}

}  // namespace convxla::testing
