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

// What cost models must allow for in this processor, against those that they count in.
struct Balance {
  double memory = 1;      // The cost of a byte from beyond a core's own caches.
  double transforms = 1;  // That of work which is bound by stores and shuffles.
  // How far data that the cores share may outgrow one core's cache before that costs anything.
  double free_doublings = 1.5;
};
Balance ProcessorBalance();

}  // namespace convxla::cpu

#endif  // OPS_CPU_INSTRUCTION_SET_H_
