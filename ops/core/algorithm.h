#ifndef OPS_CORE_ALGORITHM_H_
#define OPS_CORE_ALGORITHM_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "ops/core/executable.h"
#include "ops/core/problem.h"

namespace convxla {

// What, beside the problem, shapes the way that an algorithm works.
struct Resources {
  int threads = 1;
  bool tensor_cores = false;
  bool scaled = false;  // On GPU, as Operands::is_scaled().
  // Whether the filter is prepared ahead of the runs. It changes no bit of a result.
  bool kept_filter = false;
};

// Scratch, and every buffer that the engine lays out, starts at a multiple of this.
constexpr int64_t kScratchAlignment = 256;

// One way to compute convolutions. It has no state that a caller can observe, so any number of
// threads may use it at once. The launcher reshapes a problem to suit the traits before it calls
// any method, and never passes an empty problem.
class Algorithm {
 public:
  struct Traits {
    // Stored in tuning files and denylists, so it never changes.
    std::string name;
    // Takes only the GEMM shortcuts, as a 1-D problem with batch 1 and a filter of size 1.
    bool matrix_product = false;
    // Rounds relative to the largest value in a tile (Winograd, FFT).
    bool transform = false;
    bool deterministic = true;
    // Takes milliseconds to get ready for each shape, so only a timing of that shape chooses it.
    bool slow_to_compile = false;
    bool asymmetric_padding = true;
    bool fuses_epilogue = true;
    bool rounds_floats_to_int8 = true;
    bool any_type = false;  // Needs no cast where the device has no arithmetic for a type.
    // The layout to transpose to first, if any.
    std::optional<Layout> layout;
    // Whether it can do without that transpose when scratch is short.
    bool layout_optional = false;
    // Wants OHWI filters with channels-last images, and OIHW with channels-first.
    bool output_major_filter = false;
  };

  explicit Algorithm(Traits traits) : traits_(std::move(traits)) {}
  virtual ~Algorithm() = default;

  const Traits& traits() const { return traits_; }
  const std::string& name() const { return traits_.name; }

  // Why it does not take the problem, or "" if it does. What it takes, it must solve.
  virtual std::string Refusal(const Problem& problem, const Resources& resources) const = 0;
  // For a problem that it takes: whether, along one of problem.axes, the last bits of a result
  // depend on values outside its window.
  virtual bool Mixes(const Problem&, int /*axis*/) const { return traits_.transform; }
  // Why only a caller who names it gets it for this problem, or "" if the tuner may choose it too.
  virtual std::string WhyOnlyPinned(const Problem&) const { return ""; }
  // Whether it is a plain routine of a GPU vendor's library, which may run when there is no memory
  // to check it first.
  virtual bool IsPlain(const Problem&) const { return false; }
  // For a problem that it takes. The result may refer to this algorithm.
  virtual std::unique_ptr<Executable> Compile(const Problem& problem,
                                              const Resources& resources) const = 0;

 private:
  Traits traits_;
};

}  // namespace convxla

#endif  // OPS_CORE_ALGORITHM_H_
