#ifndef OPS_BINDINGS_TENSORFLOW_UNPACK_KERNEL_H_
#define OPS_BINDINGS_TENSORFLOW_UNPACK_KERNEL_H_

#include <vector>

#include "ops/bindings/attributes.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace convxla {

// Gives views of the tensors that lie one after another in a vector of bytes.
class UnpackKernel : public tf::OpKernel {
 public:
  struct Part {
    tf::TensorShape shape;
    int64_t begin, end;
  };

  explicit UnpackKernel(tf::OpKernelConstruction* context);
  bool IsExpensive() override { return false; }
  void Compute(tf::OpKernelContext* context) override;

  const std::vector<Part>& parts() const { return parts_; }
  // Throws Error unless an input of that shape holds them all.
  void RequireRoom(const Shape& packed) const;

 private:
  std::vector<Part> parts_;
};

}  // namespace convxla

#endif  // OPS_BINDINGS_TENSORFLOW_UNPACK_KERNEL_H_
