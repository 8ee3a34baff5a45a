// Launches the kernels that make one pass over a tensor.
#ifndef OPS_GPU_ALGORITHMS_PASSES_H_
#define OPS_GPU_ALGORITHMS_PASSES_H_

#include "ops/core/device.h"
#include "ops/gpu/algorithms/kernel_queue.h"

namespace convxla::gpu {

// These two are as Device has them.
void LaunchCopy(KernelQueue& queue, const Copy& copy, const void* from, void* to);
void LaunchEpilogue(KernelQueue& queue, const Problem& problem, const void* sums, DType sums_type,
                    const Operands& operands);

// From `count` float32 parts, each shaped as the problem's result, to that result.
void LaunchSum(KernelQueue& queue, const Problem& problem, const void* parts, int64_t count,
               const Operands& operands);
// Adds to `total` what kernels::Scan finds.
void LaunchScan(KernelQueue& queue, const void* data, int64_t count, int width, uint8_t value,
                void* total);
void LaunchDelay(KernelQueue& queue, long long cycles);
// For the kernels in which a thread takes any number of the `count` elements.
void LaunchOverElements(KernelQueue& queue, const char* kernel, int64_t count,
                        const void* arguments);

}  // namespace convxla::gpu

#endif  // OPS_GPU_ALGORITHMS_PASSES_H_
