// A problem as a graph of cuDNN operations.
#ifndef OPS_GPU_CUDA_CUDNN_GRAPH_H_
#define OPS_GPU_CUDA_CUDNN_GRAPH_H_

#include <string>

#include "ops/core/algorithm.h"
#include "ops/gpu/cuda/cudnn_descriptor.h"

namespace convxla::gpu::cuda {

// Why there is no graph for the problem, or "".
std::string GraphRefusal(const Problem& problem, const Resources& resources);

// The handle may be null, for planning without a device.
Descriptor BuildGraph(const Problem& problem, cudnnHandle_t handle);

// Binds that graph's tensors to memory.
Descriptor BuildVariantPack(const Problem& problem, const Operands& operands, void* workspace);

}  // namespace convxla::gpu::cuda

#endif  // OPS_GPU_CUDA_CUDNN_GRAPH_H_
