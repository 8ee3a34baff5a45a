#ifndef OPS_ENGINE_REGION_STAGE_H_
#define OPS_ENGINE_REGION_STAGE_H_

#include <memory>
#include <optional>

#include "ops/cpu/elementwise/pass.h"
#include "ops/engine/region/heads.h"

namespace convxla {

// A head, a pass after it, or both: what goes from one tensor in memory to the next.
class Stage {
 public:
  // With `by_pixels`, it may be run in parts.
  Stage(const ShapedProgram& program, int root, Timing timing, bool by_pixels);

  int root() const { return root_; }
  // The step that the head reads, or -1.
  int source() const { return source_; }
  const Head* head() const { return head_.get(); }
  const cpu::Pass* pass() const { return pass_ ? &*pass_ : nullptr; }
  // Whether any run of its result's pixels can be had by itself.
  bool has_parts() const { return has_parts_; }

  void Run(const RegionCall& call, const void* source, void* result) const;
  // `part` stands in for the head, and `result` is where the first of `pixels` goes.
  void RunPart(const RegionCall& call, const Head* part, const void* source, void* result,
               cpu::Range pixels) const;

 private:
  // Returns whether the pass is done too.
  bool RunHead(const Head& head, const RegionCall& call, const void* source,
               const cpu::Pass::Data& data) const;

  const ShapedProgram& program_;
  const int root_;
  const bool is_empty_;
  int source_ = -1;
  std::unique_ptr<Head> head_;
  std::optional<cpu::Pass> pass_;
  int64_t channels_;
  bool in_place_ = true;  // The pass works on the head's result where that lies.
  bool follows_ = false;  // The algorithm may run the pass.
  bool has_parts_;
};

}  // namespace convxla

#endif  // OPS_ENGINE_REGION_STAGE_H_
