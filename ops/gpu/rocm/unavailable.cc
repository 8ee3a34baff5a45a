#include "ops/gpu/rocm/back_end.h"

namespace convxla::gpu::rocm {

BackEnd MakeBackEnd() {
  return Unavailable("ROCm",
                     "because the headers of HIP and MIOpen were not found. Install it again from "
                     "source, with ROCM_PATH naming the folder that has them in include/");
}

}  // namespace convxla::gpu::rocm
