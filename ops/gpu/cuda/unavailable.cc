#include "ops/gpu/cuda/back_end.h"

namespace convxla::gpu::cuda {

BackEnd MakeBackEnd() {
  return Unavailable("CUDA", "because the TensorFlow that it was built with has no CUDA headers");
}

}  // namespace convxla::gpu::cuda
