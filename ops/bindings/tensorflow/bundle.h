#ifndef OPS_BINDINGS_TENSORFLOW_BUNDLE_H_
#define OPS_BINDINGS_TENSORFLOW_BUNDLE_H_

#include <string>
#include <vector>

#include "tensorflow/core/framework/resource_var.h"
#include "tensorflow/core/framework/tensor.h"
#include "tensorflow/core/framework/variant_tensor_data.h"

namespace convxla {

// Many variables as one argument of a function. It is the value of a variant, and stays in its
// process.
struct Bundle {
  struct Member {
    tensorflow::Tensor handle;
    tensorflow::Var* variable;  // Null unless the handle owns it.
  };
  std::vector<Member> members;

  // Throws Error if the tensor holds no bundle.
  static const Bundle& In(const tensorflow::Tensor& tensor);

  std::string TypeName() const { return "convxla::Bundle"; }
  void Encode(tensorflow::VariantTensorData*) const {}
  bool Decode(const tensorflow::VariantTensorData&) { return false; }
};

}  // namespace convxla

#endif  // OPS_BINDINGS_TENSORFLOW_BUNDLE_H_
