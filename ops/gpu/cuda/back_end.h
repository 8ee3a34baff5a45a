#ifndef OPS_GPU_CUDA_BACK_END_H_
#define OPS_GPU_CUDA_BACK_END_H_

#include "ops/gpu/runtime/back_end.h"

namespace convxla::gpu::cuda {

// Streams are CUstreams. A stream's context, or else the first GPU's, is used.
BackEnd MakeBackEnd();

}  // namespace convxla::gpu::cuda

#endif  // OPS_GPU_CUDA_BACK_END_H_
