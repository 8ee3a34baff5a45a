// From an op's attributes and the shapes of its tensors to a Problem, and back to shapes. Kernels,
// shape functions and XLA all come through here, so they agree.
#ifndef OPS_CORE_SHAPES_H_
#define OPS_CORE_SHAPES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "ops/core/problem.h"

namespace convxla {

using Shape = std::vector<int64_t>;
constexpr int64_t kUnknownSize = -1;

// Lists have an entry for each spatial dimension; explicit_paddings has two.
struct Geometry {
  Shape strides, dilations, explicit_paddings;
  std::string padding;
  bool channels_first = false;
  // The filter is [..., channels, multiplier], with one group for each channel.
  bool depthwise = false;

  int rank() const { return static_cast<int>(strides.size()); }
  void Validate() const;
  // Where the dimensions of an image of that rank are. All before them are batch dimensions.
  size_t ChannelDimension(size_t image_rank) const {
    return image_rank - 1 - (channels_first ? rank() : 0);
  }
  size_t SpatialDimension(size_t image_rank, int i) const {
    return image_rank - rank() - !channels_first + i;
  }
};

// Throws if there are too many to count.
int64_t Elements(const Shape& shape);

// Sizes may be kUnknownSize.
Shape OutputShape(const Geometry& geometry, const Shape& input, const Shape& filter);

// `input_sizes` is the input's shape, or only its spatial sizes. A batch of -1 is the output's. The
// other two may have unknowns.
Shape InputShape(const Geometry& geometry, const Shape& input_sizes, const Shape& filter,
                 const Shape& output);

// The problem for known shapes. A gradient's `output` is checked against the other two.
Problem MakeProblem(Kind kind, DType type, const Geometry& geometry, const Shape& input,
                    const Shape& filter, const Shape* output = nullptr,
                    const Epilogue& epilogue = {});

// Throws unless the shapes could be the same.
void RequireShape(const char* name, const Shape& given, const Shape& expected);
void RequireRank(const char* name, const Shape& given, size_t rank);

// How a tensor that is added to or multiplied with the output lines up with it.
enum class Extent { kPerChannel, kWhole, kOther };
Extent ExtentOf(const Geometry& geometry, const Shape& operand, const Shape& output);
// The shape that two broadcast to. Throws if they don't.
Shape Broadcast(const Shape& a, const Shape& b);

}  // namespace convxla

#endif  // OPS_CORE_SHAPES_H_
