#ifndef OPS_BINDINGS_TENSORFLOW_CONV_KERNEL_H_
#define OPS_BINDINGS_TENSORFLOW_CONV_KERNEL_H_

#include "ops/bindings/attributes.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace convxla {

// What the kernels share, on CPU and GPU alike.
class ConvKernel : public tf::OpKernel {
 public:
  ConvKernel(tf::OpKernelConstruction* context, Kind kind);
  void Compute(tf::OpKernelContext* context) final;

 protected:
  // Throws Error.
  virtual void ComputeOrThrow(tf::OpKernelContext* context) const = 0;

  static void* AllocateOutput(tf::OpKernelContext* context, const Shape& shape);
  // On the context's thread pool or stream, with scratch from its allocator.
  void Launch(tf::OpKernelContext* context, const Problem& problem, const Operands& operands) const;

  Attributes attributes_;

 private:
  bool on_gpu_;
};

}  // namespace convxla

#endif  // OPS_BINDINGS_TENSORFLOW_CONV_KERNEL_H_
