#ifndef OPS_PLAN_LAYOUT_H_
#define OPS_PLAN_LAYOUT_H_

#include "ops/core/device.h"

namespace convxla {

// The type that a device computes a problem in: GPUs before Ampere have no bfloat16.
inline DType ComputeType(const Problem& problem, const DeviceDescription& device) {
  const bool widen =
      problem.type == DType::kBF16 && device.is_gpu && device.compute_capability < 80;
  return widen ? DType::kF32 : problem.type;
}

// The layout that suits a GPU: channels-last is for tensor cores.
inline Layout PreferredGpuLayout(const Problem& problem, const DeviceDescription& device,
                                 const Resources& resources) {
  const DType type = ComputeType(problem, device);
  if (type == DType::kI8) return Layout::kChannelsLast;
  const bool from_ampere = type == DType::kBF16 || (type == DType::kF32 && resources.tensor_cores);
  const bool tensor_cores = (type == DType::kF16 && device.compute_capability >= 70) ||
                            (from_ampere && device.compute_capability >= 80);
  return tensor_cores ? problem.layout : Layout::kChannelsFirst;
}

}  // namespace convxla

#endif  // OPS_PLAN_LAYOUT_H_
