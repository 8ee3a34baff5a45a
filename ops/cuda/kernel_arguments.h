// The steps of a plan as arguments for the kernels.
#ifndef OPS_CUDA_KERNEL_ARGUMENTS_H_
#define OPS_CUDA_KERNEL_ARGUMENTS_H_

#include "ops/core/device.h"
#include "ops/cuda/device_kernels.h"

namespace convxla::cuda {

kernels::CopyArguments ArgumentsOfCopy(const Copy& copy, const void* from, void* to);
kernels::EpilogueArguments ArgumentsOfEpilogue(const Problem& problem, const void* sums,
                                               DType sums_type, const Operands& operands);
kernels::ConvolutionArguments ArgumentsOfConvolution(const Problem& problem,
                                                     const Operands& operands);

}  // namespace convxla::cuda

#endif  // OPS_CUDA_KERNEL_ARGUMENTS_H_
