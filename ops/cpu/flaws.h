#ifndef OPS_CPU_FLAWS_H_
#define OPS_CPU_FLAWS_H_

#include <atomic>
#include <memory>

#include "ops/core/problem.h"

namespace convxla::cpu {

// The parts of a result that one algorithm could not compute well, and leaves to another. A part is
// a pixel of a channels-last image, or the whole of a filter gradient. Any thread may mark one.
class Flaws {
 public:
  static int64_t Bytes(const Problem& problem) {
    return problem.result().elements() / PartElements(problem);
  }

  // `memory` has Bytes(problem).
  Flaws(const Problem& problem, void* memory)
      : part_elements_(PartElements(problem)), marks_(static_cast<std::atomic<bool>*>(memory)) {
    std::uninitialized_value_construct_n(marks_, Bytes(problem));
  }

  // A part is named by the offset of any of its elements.
  void Mark(int64_t offset) {
    marks_[offset / part_elements_].store(true, std::memory_order_relaxed);
    any_.store(true, std::memory_order_relaxed);
  }
  bool Has(int64_t offset) const { return marks_[offset / part_elements_]; }
  bool any() const { return any_; }

 private:
  static_assert(sizeof(std::atomic<bool>) == 1);
  static int64_t PartElements(const Problem& problem) {
    if (problem.kind == Kind::kBackwardFilter) return problem.filter().elements();
    return problem.is_forward() ? problem.out_channels : problem.in_channels;
  }

  int64_t part_elements_;
  std::atomic<bool>* marks_;
  std::atomic<bool> any_{false};
};

}  // namespace convxla::cpu

#endif  // OPS_CPU_FLAWS_H_
