#ifndef OPS_ENGINE_REGION_GPU_STAGE_H_
#define OPS_ENGINE_REGION_GPU_STAGE_H_

#include <optional>

#include "ops/engine/region/epilogue_match.h"
#include "ops/engine/region/gpu_pass.h"
#include "ops/engine/region/region.h"

namespace convxla {

// A region on a GPU: a forward convolution of two inputs with the steps that its epilogue takes, a
// pass for the other steps, or both.
class GpuStage {
 public:
  GpuStage(const ShapedProgram& program, Timing timing);
  void Run(const RegionCall& call, void* result) const;

 private:
  // One of the epilogue's vectors.
  struct Term {
    int64_t input = -1;
    std::optional<GpuPass> conversion;  // Unless the input is in the right form.
  };
  void PlanTerm(ChannelTerm term, Term& planned) const;
  void Convolve(const RegionCall& call, void* sums) const;

  const ShapedProgram& program_;
  int head_ = -1;
  EpilogueMatch match_{{}, -1};
  Term offset_, scale_, bias_;
  mutable std::optional<Primitive> primitive_;
  std::optional<GpuPass> pass_;
};

}  // namespace convxla

#endif  // OPS_ENGINE_REGION_GPU_STAGE_H_
