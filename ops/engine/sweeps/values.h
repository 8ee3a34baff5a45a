// A program with its real shapes, in the few terms that sweeps are scheduled in. Broadcasts are
// gone, and so are the sums and reshapes that turn out to do nothing.
#ifndef OPS_ENGINE_SWEEPS_VALUES_H_
#define OPS_ENGINE_SWEEPS_VALUES_H_

#include <vector>

#include "ops/core/program.h"

namespace convxla {

// Its shape has no leading ones, and is as small as it can be: it is broadcast where it is used.
struct Value {
  enum Kind {
    kInput,
    kConstant,
    kOperation,
    kSum,    // Over adjacent axes of its argument, in float32.
    kAlias,  // Its argument's memory, with another shape.
    kCrop,   // A box in its argument's memory.
  } kind;
  DType type;
  Shape shape;
  std::vector<int> arguments;
  Operation operation = Operation::kCast;
  double constant = 0;
  int input = -1;
  // For each dimension of the argument: where a crop begins, and a crop's or a sum's size.
  Shape begin, sizes;
};

// Each value comes after its arguments.
struct Values {
  std::vector<Value> list;
  std::vector<int> results;  // Each has all of its step's elements, and is no constant or crop.

  const Value& operator[](int value) const { return list[value]; }
  int size() const { return list.size(); }
  // The one whose memory it is in.
  int StorageOf(int value) const;
};

// Throws for a step that sweeps do not take.
Values Lower(const ShapedProgram& program, const std::vector<int>& results);

}  // namespace convxla

#endif  // OPS_ENGINE_SWEEPS_VALUES_H_
