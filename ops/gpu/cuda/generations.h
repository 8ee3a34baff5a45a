// What NVIDIA's GPUs can do, by compute capability. No CUDA header is needed to include this.
#ifndef OPS_GPU_CUDA_GENERATIONS_H_
#define OPS_GPU_CUDA_GENERATIONS_H_

#include "ops/core/device.h"

namespace convxla::gpu::cuda {

constexpr int kVolta = 70, kAmpere = 80;

inline DeviceDescription OfGeneration(int compute_capability) {
  DeviceDescription description;
  description.is_gpu = true;
  description.has_bfloat16 = compute_capability >= kAmpere;
  description.compute_capability = compute_capability;
  return description;
}

// Channels-last is for tensor cores.
inline Layout PreferredLayout(const Problem& problem, const DeviceDescription& device,
                              const Resources& resources) {
  const DType type = problem.type;
  if (type == DType::kI8) return Layout::kChannelsLast;
  const bool from_ampere = type == DType::kBF16 || (type == DType::kF32 && resources.tensor_cores);
  const bool tensor_cores = (type == DType::kF16 && device.compute_capability >= kVolta) ||
                            (from_ampere && device.compute_capability >= kAmpere);
  return tensor_cores ? problem.layout : Layout::kChannelsFirst;
}

}  // namespace convxla::gpu::cuda

#endif  // OPS_GPU_CUDA_GENERATIONS_H_
