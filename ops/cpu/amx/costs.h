// What AMX's work costs, in the cost models' unit: a vector's multiply-add.
#ifndef OPS_CPU_AMX_COSTS_H_
#define OPS_CPU_AMX_COSTS_H_

#include "ops/cpu/kernels/kernels.h"

namespace convxla::cpu {

// Of so many tiles of sums, down and across, with their output step.
inline double CostOfTiles(const AmxKernels& kernels, int64_t down, int64_t across, int64_t steps) {
  // For a block of four. A step takes from 170 to 800, as the core's other thread allows.
  constexpr double kStep = 250, kOutputStep = 700;
  // Its six products share some loads.
  constexpr double kSplitSlowness = 5.5, kEmulationSlowness = 100;
  // In a block of fewer tiles, the loads and latencies show.
  const auto pairs = [](int64_t count) { return count / 2 + 0.65 * (count % 2); };
  const double step = kStep * (kernels.parts > 1 ? kSplitSlowness : 1) *
                      (kernels.is_emulated ? kEmulationSlowness : 1);
  return pairs(down) * pairs(across) * (steps * step + kOutputStep);
}

}  // namespace convxla::cpu

#endif  // OPS_CPU_AMX_COSTS_H_
