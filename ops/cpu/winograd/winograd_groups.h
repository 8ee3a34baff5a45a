#ifndef OPS_CPU_WINOGRAD_WINOGRAD_GROUPS_H_
#define OPS_CPU_WINOGRAD_WINOGRAD_GROUPS_H_

#include "ops/cpu/algorithms.h"
#include "ops/cpu/instruction_set.h"
#include "ops/cpu/winograd/winograd_tiles.h"

namespace convxla::cpu {

// What the Winograd jobs share: they take one group after another, by one of two schedules, in
// scratch that has a shared part and a part for each worker.
class WinogradGroups {
 public:
  int64_t scratch_bytes() const { return scratch_.bytes(); }

  // False if a result was not finite, in which case others may be wrong.
  bool Run(const Call& call) const {
    for (int64_t group = 0; group < c_.groups; ++group) {
      if (!(few_tiles_ ? RunFewTiles(call, group) : RunManyTiles(call, group))) return false;
    }
    return true;
  }

 protected:
  static constexpr int64_t kFloat = sizeof(float);

  WinogradGroups(const Correlation& c, int workers, int points, WinogradSchedule schedule)
      : c_(c),
        tiles_(c, points),
        workers_(workers),
        few_tiles_(schedule == WinogradSchedule::kFewTiles) {}
  ~WinogradGroups() = default;

  virtual bool RunManyTiles(const Call& call, int64_t group) const = 0;
  virtual bool RunFewTiles(const Call& call, int64_t group) const = 0;

  float* Local(const Call& call, int worker, int64_t offset) const {
    return At<float>(call.scratch(), locals_at_ + worker * local_bytes_ + offset);
  }

  const Correlation& c_;
  const ProductKernels& kernels_ = ActiveKernels().f32;
  WinogradTiles tiles_;
  int workers_;
  bool few_tiles_;

  ScratchLayout scratch_;
  int64_t shared_at_, locals_at_, local_bytes_;
  int64_t own_at_, temporary_at_;  // In a worker's part.
};

}  // namespace convxla::cpu

#endif  // OPS_CPU_WINOGRAD_WINOGRAD_GROUPS_H_
