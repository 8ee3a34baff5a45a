// The GPU algorithms that are our own kernels. They run on a Device that is also a KernelQueue.
#ifndef OPS_GPU_ALGORITHMS_ALGORITHMS_H_
#define OPS_GPU_ALGORITHMS_ALGORITHMS_H_

#include <memory>
#include <vector>

#include "ops/core/device.h"

namespace convxla::gpu {

using AlgorithmList = std::vector<std::shared_ptr<const Algorithm>>;

AlgorithmList DepthwiseAlgorithms(const DeviceDescription& device);
AlgorithmList ImplicitGemmAlgorithms(const DeviceDescription& device);
// The definition itself, for when nothing else applies or there is no scratch.
std::shared_ptr<const Algorithm> NaiveAlgorithm();

}  // namespace convxla::gpu

#endif  // OPS_GPU_ALGORITHMS_ALGORITHMS_H_
