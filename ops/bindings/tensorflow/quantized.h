// Reading the attributes of quantize()'s ops.
#ifndef OPS_BINDINGS_TENSORFLOW_QUANTIZED_H_
#define OPS_BINDINGS_TENSORFLOW_QUANTIZED_H_

#include "ops/bindings/attributes.h"
#include "ops/core/program.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace convxla {

// Of the depthwise convolution that has the form of a ConvxlaQuantizedMaxPool.
template <class Context>
Shape PoolingFilter(Context* context, const Geometry& geometry, const Shape& input) {
  const Shape window = Attribute<Shape>(context, "window");
  Require(window.size() == 2 && input.size() == 4 && geometry.depthwise &&
              !geometry.channels_first && geometry.dilations == Shape{1, 1},
          "int8 pooling takes NHWC, and the geometry of an undilated depthwise convolution");
  return {window[0], window[1], input[3], 1};
}

Program ProgramOfQuantized(tf::OpKernelConstruction* context);
Program ProgramOfQuantizedMaxPool(tf::OpKernelConstruction* context);

}  // namespace convxla

#endif  // OPS_BINDINGS_TENSORFLOW_QUANTIZED_H_
