#ifndef OPS_BINDINGS_TENSORFLOW_LOCKED_VARIABLES_H_
#define OPS_BINDINGS_TENSORFLOW_LOCKED_VARIABLES_H_

#include <mutex>

#include "absl/container/inlined_vector.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/resource_var.h"

namespace convxla {

// Holds the locks of the float32 variables whose handles are some of a kernel's inputs. It may
// throw Error.
class LockedVariables {
 public:
  LockedVariables(tensorflow::OpKernelContext* context, const std::vector<int>& inputs);

  // Null for an input that is not one of them.
  const tensorflow::Tensor* ValueOf(int input) const;
  void Assign(int input, const tensorflow::Tensor& value);

 private:
  tensorflow::Var* Find(int input) const;

  const std::vector<int>& inputs_;
  absl::InlinedVector<tsl::core::RefCountPtr<tensorflow::Var>, 8> variables_;
  absl::InlinedVector<std::unique_lock<tsl::mutex>, 8> locks_;
};

}  // namespace convxla

#endif  // OPS_BINDINGS_TENSORFLOW_LOCKED_VARIABLES_H_
