#ifndef OPS_GPU_ROCM_BACK_END_H_
#define OPS_GPU_ROCM_BACK_END_H_

#include "ops/gpu/runtime/back_end.h"

namespace convxla::gpu::rocm {

// Streams are hipStream_t. The null stream is that of the thread's current GPU.
BackEnd MakeBackEnd();

}  // namespace convxla::gpu::rocm

#endif  // OPS_GPU_ROCM_BACK_END_H_
