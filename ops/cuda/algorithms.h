// The GPU algorithms. Each is bound to a GPU and a stream.
#ifndef OPS_CUDA_ALGORITHMS_H_
#define OPS_CUDA_ALGORITHMS_H_

#include <memory>

#include "ops/cuda/gpu.h"

namespace convxla::cuda {

std::shared_ptr<const Algorithm> CublasGemm(Gpu& gpu, CUstream stream);
std::shared_ptr<const Algorithm> CudnnEngine(Gpu& gpu, CUstream stream, const EngineChoice& choice);
// The definition itself, for when nothing else applies or there is no scratch.
std::shared_ptr<const Algorithm> Naive(Gpu& gpu, CUstream stream);

}  // namespace convxla::cuda

#endif  // OPS_CUDA_ALGORITHMS_H_
