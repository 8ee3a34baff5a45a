#include "ops/cpu/kernels/vectors.h"

namespace convxla::cpu::CONVXLA_ISA {

void AddKernels(Kernels& kernels) {
  AddProductKernels(kernels);
  AddInt8Kernels(kernels);
  kernels.store = StoreRows;
  kernels.winograd = FindWinograd;
  kernels.depthwise = FindDepthwise;
}

}  // namespace convxla::cpu::CONVXLA_ISA
