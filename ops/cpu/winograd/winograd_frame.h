#ifndef OPS_CPU_WINOGRAD_WINOGRAD_FRAME_H_
#define OPS_CPU_WINOGRAD_WINOGRAD_FRAME_H_

#include "ops/cpu/algorithms.h"
#include "ops/cpu/instruction_set.h"
#include "ops/cpu/jobs.h"
#include "ops/cpu/winograd/winograd_tiles.h"

namespace convxla::cpu {

// What the Winograd jobs share: the tiles, one of two schedules, and scratch that has a shared part
// and a part for each worker. Their Run() marks the call's flaws.
class WinogradFrame {
 public:
  const JobNeeds& needs() const { return needs_; }

 protected:
  static constexpr int64_t kFloat = sizeof(float);

  WinogradFrame(const Correlation& c, int workers, int points, WinogradSchedule schedule)
      : c_(c),
        tiles_(c, points),
        workers_(workers),
        few_tiles_(schedule == WinogradSchedule::kFewTiles) {}

  float* Shared(const Call& call) const {
    return At<float>(call.scratch(), workers_ * local_bytes_);
  }
  float* Local(const Call& call, int worker, int64_t offset) const {
    return At<float>(call.scratch(), worker * local_bytes_ + offset);
  }
  int64_t ScratchBytes(double shared_floats) const {
    return ScratchLayout::Of(1. * workers_ * local_bytes_ + shared_floats * kFloat);
  }

  const Correlation& c_;
  const ProductKernels& kernels_ = ActiveKernels().f32;
  WinogradTiles tiles_;
  int workers_;
  bool few_tiles_;

  JobNeeds needs_;
  int64_t local_bytes_;
  int64_t own_at_, temporary_at_;  // In a worker's part.
};

}  // namespace convxla::cpu

#endif  // OPS_CPU_WINOGRAD_WINOGRAD_FRAME_H_
