#include "ops/engine/region/region.h"

#include <deque>

#include "ops/engine/engine.h"
#include "ops/engine/region/bands.h"
#include "ops/engine/region/gpu_stage.h"

namespace convxla {

// Each reads the result of the one before.
struct Region::Stages {
  std::deque<Stage> list;
  int64_t source = -1;  // The input that the first one's head reads.
  std::unique_ptr<Bands> bands;
  std::unique_ptr<GpuStage> gpu;  // In place of those.
};

Region::Region(const Program& program, const std::vector<Shape>& inputs, Timing timing, int threads,
               bool on_gpu)
    : program_(program, inputs), stages_(std::make_unique<Stages>()) {
  if (on_gpu) {
    stages_->gpu = std::make_unique<GpuStage>(program_, timing);
    return;
  }
  std::deque<Stage>& stages = stages_->list;
  int root = program_.result();
  do {
    root = stages.emplace_front(program_, root, timing, /*by_pixels=*/!stages.empty()).source();
  } while (root >= 0 && program_[root].kind != StepKind::kInput);
  if (root >= 0) stages_->source = program_[root].numbers[0];
  if (!stages.back().head() && stages.back().pass())
    reusable_inputs_ = stages.back().pass()->reusable_inputs(0);
  if (stages.size() > 1) stages_->bands = Bands::Plan(program_, stages, threads);
}

Region::~Region() = default;

bool Region::has_bands() const { return stages_->bands != nullptr; }

int64_t Region::ScratchBudget(const BackendConfig& config) const {
  int64_t budget = 0;
  for (const Stage& stage : stages_->list) {
    if (stage.head() && stage.head()->problem())
      budget = std::max(budget, CpuScratchBudget(*stage.head()->problem(), config));
  }
  return budget;
}

void Region::Run(const RegionCall& call, void* result) const {
  if (stages_->gpu) return stages_->gpu->Run(call, result);
  const std::deque<Stage>& stages = stages_->list;
  const void* source = stages_->source < 0 ? nullptr : call.inputs[stages_->source];
  if (stages_->bands && stages_->bands->Suit(call))
    return stages_->bands->Run(call, source, result);
  Memory held;
  for (const Stage& stage : stages) {
    const bool last = &stage == &stages.back();
    Memory next = last ? nullptr : cpu::AllocateOrThrow(call.device, program_.bytes(stage.root()));
    stage.Run(call, source, last ? result : next.get());
    held = std::move(next);
    source = held.get();
  }
}

}  // namespace convxla
