// Without a usable back end there are no GPU kernels, so that TensorFlow places our ops on the CPU.
#ifndef OPS_BINDINGS_TENSORFLOW_GPU_SUPPORT_H_
#define OPS_BINDINGS_TENSORFLOW_GPU_SUPPORT_H_

#include "tensorflow/core/framework/op_kernel.h"

namespace convxla {

// As GpuRefusal(), for the libraries that TensorFlow itself would open.
extern "C" const char* convxla_why_no_gpu();

template <class Kernel>
bool RegisterGpuKernel(tensorflow::KernelDefBuilder& definition, const char* name) {
  if (*convxla_why_no_gpu()) return false;
  tensorflow::kernel_factory::OpKernelRegistrar(
      definition.Device(tensorflow::DEVICE_GPU).Build(), name,
      [](tensorflow::OpKernelConstruction* context) -> tensorflow::OpKernel* {
        return new Kernel(context);
      });
  return true;
}

// The last argument has further calls on the KernelDefBuilder.
#define CONVXLA_GPU_KERNEL(op, Kernel, ...)     \
  [[maybe_unused]] const bool kHasGpu##Kernel = \
      RegisterGpuKernel<Kernel>(tensorflow::KernelDefBuilder(op).Priority(0) __VA_ARGS__, #Kernel)

}  // namespace convxla

#endif  // OPS_BINDINGS_TENSORFLOW_GPU_SUPPORT_H_
