#ifndef OPS_GPU_ROCM_KERNEL_COMPILER_H_
#define OPS_GPU_ROCM_KERNEL_COMPILER_H_

#include <string>

namespace convxla::gpu::rocm {

// A code object with one kernel, as KernelCall names it. The architecture is as HIP gives it, such
// as "gfx90a:sramecc+:xnack-".
std::string CompileKernel(const std::string& kernel, int threads, const std::string& architecture);

}  // namespace convxla::gpu::rocm

#endif  // OPS_GPU_ROCM_KERNEL_COMPILER_H_
