// Lets the rewriter find a group that the engine cannot plan, while it can still leave it alone.
#include "ops/core/error.h"
#include "ops/engine/region/region.h"
#include "ops/engine/sweeps/sweeps.h"

namespace convxla {

// As _Outcome in tf_convxla/_rewriter/trial_planning.py.
enum Outcome { kPlanned, kShapesDoNotFit, kRefused };

// `shapes` has each input's rank and then its sizes. With `results`, the program is one of sweeps.
// The reason for a failure stays valid until the thread's next call.
extern "C" Outcome convxla_try_planning(const char* text, const int64_t* shapes, int inputs,
                                        const int* results, int result_count, int on_gpu,
                                        const char** reason) {
  thread_local std::string message;
  Outcome outcome = kRefused;
  const auto plan = [&] {
    const Program program = ParseProgram(text);
    std::vector<Shape> sizes;
    for (int i = 0; i < inputs; ++i, shapes += 1 + *shapes)
      sizes.emplace_back(shapes + 1, shapes + 1 + *shapes);
    outcome = kShapesDoNotFit;
    ShapedProgram(program, sizes);
    outcome = kRefused;
    if (result_count > 0) {
      Sweeps(program, sizes, {results, results + result_count});
    } else {
      Region(program, sizes, Timing::kNever, /*threads=*/1, on_gpu);
    }
    outcome = kPlanned;
  };
  Guarded(plan, [&](ErrorCode, const char* what) { *reason = (message = what).c_str(); });
  return outcome;
}

}  // namespace convxla
