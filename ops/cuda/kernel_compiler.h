#ifndef OPS_CUDA_KERNEL_COMPILER_H_
#define OPS_CUDA_KERNEL_COMPILER_H_

#include <string>

namespace convxla::cuda {

// device_kernels.h as an image for cuModuleLoadData: machine code, or PTX for a GPU that is newer
// than NVRTC. It needs no GPU.
std::string CompileKernels(int compute_capability);

}  // namespace convxla::cuda

#endif  // OPS_CUDA_KERNEL_COMPILER_H_
