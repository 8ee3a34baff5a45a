// Reading the ops' attributes, for shape functions and for both kinds of kernel. A Context is an
// InferenceContext or an OpKernelConstruction.
#ifndef OPS_BINDINGS_ATTRIBUTES_H_
#define OPS_BINDINGS_ATTRIBUTES_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "ops/core/error.h"
#include "ops/core/problem_text.h"
#include "ops/core/shapes.h"
#include "tensorflow/core/framework/tensor_shape.h"
#include "tensorflow/core/framework/types.h"

namespace convxla {

namespace tf = ::tensorflow;

// Runs `body`, and turns what it throws into a status.
template <class Body>
absl::Status AsStatus(Body&& body) {
  absl::Status status;
  Guarded(body, [&](ErrorCode code, const char* message) {
    status = absl::Status(static_cast<absl::StatusCode>(code), message);
  });
  return status;
}

inline void Check(const absl::Status& status) {
  if (!status.ok())
    throw Error(static_cast<ErrorCode>(status.code()), std::string(status.message()));
}

template <class StatusOr>
auto Checked(StatusOr result) {
  Check(result.status());
  return *std::move(result);
}

template <class T, class Context>
T Attribute(Context* context, const char* name) {
  T value{};
  Check(context->GetAttr(name, &value));
  return value;
}

inline DType ToDType(tf::DataType type) {
  if (type == tf::DT_BOOL) return DType::kI8;
  constexpr tf::DataType kTypes[] = {tf::DT_FLOAT,    tf::DT_DOUBLE, tf::DT_HALF,
                                     tf::DT_BFLOAT16, tf::DT_INT32,  tf::DT_INT8};
  for (size_t i = 0; i < std::size(kTypes); ++i) {
    if (kTypes[i] == type) return static_cast<DType>(i);
  }
  Fail(ErrorCode::kInvalidArgument, "unsupported type ", tf::DataTypeString(type));
}

inline Shape ToShape(const tf::TensorShape& shape) {
  const auto sizes = shape.dim_sizes();
  return {sizes.begin(), sizes.end()};
}

template <class Context>
Geometry ReadGeometry(Context* context) {
  Geometry geometry{
      Attribute<Shape>(context, "strides"),           Attribute<Shape>(context, "dilations"),
      Attribute<Shape>(context, "explicit_paddings"), Attribute<std::string>(context, "padding"),
      Attribute<bool>(context, "channels_first"),     Attribute<bool>(context, "depthwise")};
  geometry.Validate();
  return geometry;
}

// All that a kernel is constructed from.
struct Attributes {
  Attributes() = default;
  template <class Context>
  Attributes(Context* context, Kind kind)
      : geometry(ReadGeometry(context)),
        type(ToDType(Attribute<tf::DataType>(context, "T"))),
        algorithm(Attribute<std::string>(context, "algorithm")),
        tensor_cores(Attribute<bool>(context, "tensor_cores")) {
    context->GetAttr("_convxla_one_batch", &one_batch).IgnoreError();
    if (kind != Kind::kFused) return;
    epilogue.activation = ParseActivation(Attribute<std::string>(context, "activation"));
    epilogue.out_type = ToDType(Attribute<tf::DataType>(context, "out_type"));
    if (IsInteger(epilogue.out_type))
      epilogue.rounding = ParseRounding(Attribute<std::string>(context, "rounding"));
    slope = Attribute<float>(context, "negative_slope");
    // Attributes are float32, so float64's slope comes in two parts.
    slope += Attribute<float>(context, "negative_slope_remainder");
  }

  // Of the image that a bare op reads: its input, or for an input gradient the output's gradient.
  void RequireBatches(const Shape& image) const {
    if (one_batch) RequireRank("the input", image, geometry.rank() + 2);
  }

  Geometry geometry;
  // The rewriter sets this, as a stock op takes only one batch dimension.
  bool one_batch = false;
  DType type = DType::kF32;
  std::string algorithm;
  bool tensor_cores = true;
  Epilogue epilogue;  // Without the operands.
  double slope = 0;
};

// Where ConvxlaFusedConv's optional inputs are, or -1.
struct FusedInputs {
  FusedInputs() = default;
  template <class Context>
  explicit FusedInputs(Context* context) {
    int next = 2;
    const auto place = [&](const char* name, int64_t count) {
      Require(count <= 1, "there can be only one ", name, ", got ", count);
      return count ? next++ : -1;
    };
    channel_scale = place("channel_scale", Attribute<int64_t>(context, "num_channel_scales"));
    bias = place("bias", Attribute<int64_t>(context, "num_biases"));
    side_input = place("side_input", Attribute<int64_t>(context, "num_side_inputs"));
    side_scale = place("side_scale", Attribute<int64_t>(context, "num_side_scales"));
    side_type = ToDType(Attribute<tf::DataType>(context, "Tside"));
    const bool wide = Attribute<tf::DataType>(context, "T") == tf::DT_DOUBLE;
    const bool has_vectors = channel_scale >= 0 || bias >= 0 || side_scale >= 0;
    Require(!has_vectors || Attribute<tf::DataType>(context, "Tvector") ==
                                (wide ? tf::DT_DOUBLE : tf::DT_FLOAT),
            "bias and scales must be ", wide ? "float64" : "float32");
    conv_scale = Attribute<float>(context, "conv_scale");
    side_input_scale = Attribute<float>(context, "side_input_scale");
  }

  // Checks their shapes, which shape_of(index) gives, and adds them to the epilogue.
  template <class ShapeOf>
  Epilogue Complete(Epilogue epilogue, const Geometry& geometry, const Shape& output,
                    ShapeOf shape_of) const {
    const Shape channels = {output[geometry.ChannelDimension(output.size())]};
    if (channel_scale >= 0) RequireShape("conv_scale", shape_of(channel_scale, channels), channels);
    if (bias >= 0) RequireShape("bias", shape_of(bias, channels), channels);
    if (side_input >= 0) RequireShape("side_input", shape_of(side_input, output), output);
    if (side_scale >= 0) RequireShape("side_input_scale", shape_of(side_scale, Shape()), {});
    epilogue.channel_scale = channel_scale >= 0;
    epilogue.bias = bias >= 0;
    epilogue.side_input = side_input >= 0;
    epilogue.side_type = side_type;
    return epilogue;
  }

  int channel_scale = -1, bias = -1, side_input = -1, side_scale = -1;
  DType side_type = DType::kF32;
  double conv_scale = 1, side_input_scale = 1;
};

}  // namespace convxla

#endif  // OPS_BINDINGS_ATTRIBUTES_H_
