#ifndef OPS_CPU_INSTRUCTION_SET_H_
#define OPS_CPU_INSTRUCTION_SET_H_

#include <string>
#include <vector>

#include "ops/cpu/kernels/kernels.h"

namespace convxla::cpu {

// The kernels that this processor can run, from the baseline to the best.
const std::vector<Kernels>& SupportedKernels();

// The position among them of the best, or of the one that TF_CONVXLA_ISA names.
size_t ActiveKernelsIndex();
inline const Kernels& ActiveKernels() { return SupportedKernels()[ActiveKernelsIndex()]; }

inline ElementwiseKernel KernelOf(Operation operation) {
  return ActiveKernels().elementwise.operations[static_cast<int>(operation)];
}

// For tests. No convolution may be running.
void SetActiveKernels(const std::string& name);

std::string ProcessorName();
// The size of one core's second-level cache.
int64_t CacheBytes();

}  // namespace convxla::cpu

#endif  // OPS_CPU_INSTRUCTION_SET_H_
