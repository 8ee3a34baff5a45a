// What the graph rewriter makes of a region of a graph: a short list of steps.
#ifndef OPS_CORE_PROGRAM_H_
#define OPS_CORE_PROGRAM_H_

#include <string>
#include <string_view>
#include <vector>

#include "ops/core/shapes.h"

namespace convxla {

// After each kind are its arguments, and then its numbers. A geometry is rank, channels_first,
// depthwise, padding (0 valid, 1 same, 2 explicit), strides, dilations and explicit paddings.
enum class StepKind {
  kOperation,  // Named after the operation. Its arguments broadcast as NumPy's do : a ShapeRule, if
               // any
  kRowMean,    // x. Over the last dimension, which stays as one of size 1.
  kConstant,   // : the bits of a float64. A scalar.
  // Views. Their arguments are views too, and they are read where they lie.
  kInput,   // : index
  kSlice,   // x : axis, part, parts, and the parts' sizes unless they are equal
  kSpread,  // x : how many dimensions of size 1 to append
  kConcat,  // pieces. Along the last dimension. It can be an argument of no view but a concat.
  // Heads. They take one argument from any step, and the others from inputs.
  kConvolution,          // x, filter : geometry, and the rank that x must have, if any
  kTransposed,           // x, filter, sizes : the same
  kDense,                // x, matrix : the rank that x must have, if any
  kMaxPool,              // x : geometry, window, whether the padding counts as zeros
  kAveragePool,          // The same.
  kDenseInputGradient,   // dy, matrix: dy times the transposed matrix
  kDenseMatrixGradient,  // x, dy: x transposed times dy
  kMaxPoolGradient,      // dy, x, y : as for the pooling. The first maximum takes it all.
  kAveragePoolGradient,  // dy, the sizes of x : as for the pooling
  kMean,                 // x : first axis, last axis, whether they stay with size 1
  // For sweeps only. Each argument but x is `sizes`, or an int32 input that is given by its values.
  kSizes,      // : the values
  kSum,        // x, axes : whether they stay with size 1
  kAverage,    // The same.
  kReshape,    // x, sizes, of which one may be -1
  kBroadcast,  // x, sizes
  kTile,       // x, multiples. It repeats only dimensions of size 1.
  kCrop,       // x, begin, sizes, with -1 for all that is left
};

// For an operation that stands for an op which does not broadcast: what its first two arguments'
// shapes must be. The rule's own numbers follow it.
enum class ShapeRule {
  kSame,
  // The second is a vector with a value for each channel of the first, spread over as many
  // dimensions as follow the channels, which is the rule's number.
  kChannels,
  kChannelsAfterOnes,  // The same, but it may have leading dimensions of size 1.
};

struct Step {
  StepKind kind;
  DType type;  // Of its value, which is rounded to it. A truth value is int8.
  std::vector<int> arguments;
  std::vector<int64_t> numbers;  // Those after the geometry.
  Operation operation = Operation::kCast;
  double value = 0;  // A constant's; or what an int8 head pads with, which the text omits.
  Geometry geometry;

  bool Is(Operation sought) const { return kind == StepKind::kOperation && operation == sought; }
  bool is_view() const { return kind >= StepKind::kInput && kind <= StepKind::kConcat; }
  bool is_head() const { return kind >= StepKind::kConvolution && kind <= StepKind::kMean; }
  bool is_for_sweeps() const { return kind >= StepKind::kSizes; }
  // Whether that argument stands for numbers, which are then its shape.
  bool TakesSizes(size_t argument) const {
    if (kind == StepKind::kTransposed) return argument == 2;
    return argument > 0 && (is_for_sweeps() || kind == StepKind::kAveragePoolGradient);
  }
  // Whether its second argument is weights.
  bool has_filter() const {
    return (kind >= StepKind::kConvolution && kind <= StepKind::kDense) ||
           kind == StepKind::kDenseInputGradient;
  }
};

// Steps refer to earlier ones by position, and a region's result is the last.
using Program = std::vector<Step>;

// The text has steps like "input f32 : 0; input f32 : 1; add f32 0 1;". It is never stored.
Program ParseProgram(std::string_view text);
std::string ToString(const Program& program);

// A program with the shape of each step.
class ShapedProgram {
 public:
  // Sizes are given by their values. Throws if the shapes do not fit.
  ShapedProgram(Program program, const std::vector<Shape>& inputs);

  const Step& operator[](int step) const { return program_[step]; }
  const Shape& shape(int step) const { return shapes_[step]; }
  int64_t elements(int step) const { return Elements(shapes_[step]); }
  int64_t bytes(int step) const { return elements(step) * SizeOf(program_[step].type); }
  int result() const { return static_cast<int>(program_.size()) - 1; }

  // How often each step is an argument on the way to the roots, which themselves count once. The
  // way ends at heads, and at the step `given`.
  std::vector<int> Uses(const std::vector<int>& roots, int given = -1) const;
  // The shape of a sum or an average if its axes stay.
  Shape Collapsed(int step) const;
  // A slice's axis, and where it begins along that.
  std::pair<int, int64_t> SliceStart(int step) const;
  // What a head other than a mean computes. Pooling has the form of a depthwise convolution of
  // floats, and its gradient has the pooling's problem.
  Problem ProblemOf(int step) const;

 private:
  Shape Infer(int step, const std::vector<Shape>& inputs) const;

  Program program_;
  std::vector<Shape> shapes_;
};

}  // namespace convxla

#endif  // OPS_CORE_PROGRAM_H_
