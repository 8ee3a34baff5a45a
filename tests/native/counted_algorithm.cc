// An algorithm that counts how often it is compiled and how often it prepares a filter. Its kept
// filter is a copy. It takes only problems with 1013 input channels.
#include <atomic>
#include <cstring>

#include "ops/core/reference.h"
#include "ops/engine/engine.h"

namespace convxla::testing {
namespace {

std::atomic<int> compiled{0}, prepared{0};

class CountedExecutable : public Executable {
 public:
  CountedExecutable(const Problem& problem, bool kept) : problem_(problem) {
    needs_ = {/*cost=*/1, /*scratch_bytes=*/0, kept ? problem.filter().bytes() : 0};
  }
  std::string KeptFormat() const override { return "counted"; }
  void Prepare(const void* filter, void* kept, Device&) const override {
    ++prepared;
    std::memcpy(kept, filter, needs_.kept_bytes);
  }
  void Run(const Operands& given, void*, Device&) const override {
    Operands operands = given;
    if (needs_.kept_bytes) operands.filter = const_cast<void*>(given.kept_filter);
    RunReference(problem_, operands, 0, problem_.result().elements());
  }

 private:
  Problem problem_;
};

class Counted : public Algorithm {
 public:
  Counted() : Algorithm({"counted"}) {}
  std::string Refusal(const Problem& problem, const Resources&) const override {
    return problem.in_channels == 1013 ? "" : "only for tests";
  }
  std::unique_ptr<Executable> Compile(const Problem& problem,
                                      const Resources& resources) const override {
    ++compiled;
    return std::make_unique<CountedExecutable>(problem, resources.kept_filter);
  }
};

}  // namespace

extern "C" void testing_register_counted_algorithm() {
  [[maybe_unused]] static const bool once =
      (RegisterCpuAlgorithm(std::make_shared<Counted>()), true);
}
extern "C" int testing_times_compiled() { return compiled; }
extern "C" int testing_times_prepared() { return prepared; }

}  // namespace convxla::testing
