// Pooling and sums of channels-last float32 images. A maximum and Sum() take the half types too.
#ifndef OPS_CPU_ELEMENTWISE_POOLING_H_
#define OPS_CPU_ELEMENTWISE_POOLING_H_

#include "ops/cpu/cpu_device.h"

namespace convxla::cpu {

struct Pooling {
  bool maximum;
  bool pads_with_zeros;  // Otherwise padding is no part of a window.
};

// `problem` gives the windows, in at most two dimensions.
void Pool(const Problem& problem, Pooling pooling, const void* input, void* output,
          CpuDevice& device);

// The same for windows of one pixel and no padding, in any type. It copies.
void PickPixels(const Problem& problem, int64_t element_bytes, const void* input, void* output,
                CpuDevice& device);

struct PoolingTensors {
  const void *input, *output;  // Null for an average.
  const void* output_gradient;
  void* input_gradient;
};
// The gradient of a pooling whose padding is no part of a window.
void Unpool(const Problem& problem, const PoolingTensors& tensors, CpuDevice& device);

// Over the middle dimension of [outer, count, inner]. The order of the sum depends on nothing else.
void Sum(int64_t outer, int64_t count, int64_t inner, float divisor, DType type, const void* input,
         void* output, CpuDevice& device);

}  // namespace convxla::cpu

#endif  // OPS_CPU_ELEMENTWISE_POOLING_H_
