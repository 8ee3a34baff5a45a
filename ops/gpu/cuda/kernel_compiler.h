#ifndef OPS_GPU_CUDA_KERNEL_COMPILER_H_
#define OPS_GPU_CUDA_KERNEL_COMPILER_H_

#include <string>

#include "ops/gpu/cuda/libraries.h"

namespace convxla::gpu::cuda {

// A module with one kernel, as KernelCall names it: machine code, or PTX if the GPU is newer than
// NVRTC.
std::string CompileKernel(const Nvrtc& nvrtc, const std::string& kernel, int threads,
                          int compute_capability);

}  // namespace convxla::gpu::cuda

#endif  // OPS_GPU_CUDA_KERNEL_COMPILER_H_
