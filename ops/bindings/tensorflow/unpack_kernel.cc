#include "ops/bindings/tensorflow/unpack_kernel.h"

#include "ops/core/arithmetic.h"

namespace convxla {

UnpackKernel::UnpackKernel(tf::OpKernelConstruction* context) : OpKernel(context) {
  const absl::Status status = AsStatus([&] {
    constexpr int64_t kAlignment = 64, kMostBytes = int64_t{1} << 56;
    const auto shapes = Attribute<std::vector<tf::TensorShape>>(context, "shapes");
    Require(static_cast<int>(shapes.size()) == num_outputs(), "shapes and dtypes differ in length");
    for (int i = 0; i < num_outputs(); ++i) {
      const int64_t begin = i == 0 ? 0 : RoundUp(parts_.back().end, kAlignment);
      const int64_t width = tf::DataTypeSize(output_type(i)), count = shapes[i].num_elements();
      Require(count <= (kMostBytes - begin) / width, "any packed bytes end before tensor ", i,
              " does");
      parts_.push_back({shapes[i], begin, begin + count * width});
    }
  });
  OP_REQUIRES_OK(context, status);
}

void UnpackKernel::RequireRoom(const Shape& packed) const {
  Require(packed.size() == 1, "the packed bytes must be a vector");
  for (size_t i = 0; i < parts_.size(); ++i) {
    Require(parts_[i].end <= packed[0], "the ", packed[0], " packed bytes end before tensor ", i,
            " does");
  }
}

void UnpackKernel::Compute(tf::OpKernelContext* context) {
  const absl::Status status = AsStatus([&] {
    const tf::Tensor& bytes = context->input(0);
    RequireRoom(ToShape(bytes.shape()));
    for (int i = 0; i < num_outputs(); ++i) {
      const auto& [shape, begin, end] = parts_[i];
      tf::Tensor view;
      Check(view.BitcastFrom(bytes.Slice(begin, end), output_type(i), shape));
      context->set_output(i, std::move(view));
    }
  });
  OP_REQUIRES_OK(context, status);
}

REGISTER_KERNEL_BUILDER(Name("ConvxlaUnpack").Device(tf::DEVICE_CPU), UnpackKernel);

}  // namespace convxla
