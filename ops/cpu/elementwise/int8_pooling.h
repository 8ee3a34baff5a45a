#ifndef OPS_CPU_ELEMENTWISE_INT8_POOLING_H_
#define OPS_CPU_ELEMENTWISE_INT8_POOLING_H_

#include "ops/cpu/cpu_device.h"

namespace convxla::cpu {

// The problem has the form of a channels-last depthwise convolution in two dimensions. Its padding
// takes part, with that value.
void MaxPoolInt8(const Problem& problem, int8_t padding, const int8_t* input, int8_t* output,
                 CpuDevice& device);

}  // namespace convxla::cpu

#endif  // OPS_CPU_ELEMENTWISE_INT8_POOLING_H_
