#include "ops/bindings/tensorflow/bundle.h"

#include "ops/bindings/attributes.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/variant.h"

namespace convxla {

const Bundle& Bundle::In(const tf::Tensor& tensor) {
  const Bundle* const bundle = tensor.NumElements() == 1
                                   ? static_cast<const tf::Variant*>(tensor.data())->get<Bundle>()
                                   : nullptr;
  Require(bundle, "the variant is no bundle of variables");
  return *bundle;
}

namespace {

class BundleKernel : public tf::OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(tf::OpKernelContext* context) override {
    Bundle bundle;
    for (int i = 0; i < context->num_inputs(); ++i) {
      const tf::Tensor& handle = context->input(i);
      OP_REQUIRES(context, handle.dims() == 0, absl::InvalidArgumentError("a handle is a scalar"));
      tf::ResourceBase* const owned = handle.scalar<tf::ResourceHandle>()().resource().get();
      bundle.members.push_back({handle, dynamic_cast<tf::Var*>(owned)});
    }
    tf::Tensor* result = nullptr;
    OP_REQUIRES_OK(context, context->allocate_output(0, {}, &result));
    result->scalar<tf::Variant>()() = std::move(bundle);
  }
};

class UnbundleKernel : public tf::OpKernel {
 public:
  using OpKernel::OpKernel;
  bool IsExpensive() override { return false; }

  void Compute(tf::OpKernelContext* context) override {
    OP_REQUIRES_OK(context, AsStatus([&] {
                     const Bundle& bundle = Bundle::In(context->input(0));
                     Require(static_cast<int>(bundle.members.size()) == num_outputs(),
                             "the bundle has another size");
                     for (int i = 0; i < num_outputs(); ++i)
                       context->set_output(i, bundle.members[i].handle);
                   }));
  }
};

REGISTER_KERNEL_BUILDER(Name("ConvxlaBundle").Device(tf::DEVICE_CPU), BundleKernel);
REGISTER_KERNEL_BUILDER(Name("ConvxlaUnbundle").Device(tf::DEVICE_CPU), UnbundleKernel);

}  // namespace
}  // namespace convxla
