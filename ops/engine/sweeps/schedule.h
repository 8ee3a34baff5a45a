// Decides which values go to memory, and which pass computes what.
#ifndef OPS_ENGINE_SWEEPS_SCHEDULE_H_
#define OPS_ENGINE_SWEEPS_SCHEDULE_H_

#include <vector>

#include "ops/engine/sweeps/values.h"

namespace convxla {

// A value that is read from memory.
struct Operand {
  int value;
  int source;  // Itself, or a copy that is repeated along some axes.
};

// One pass over all the elements of a shape.
struct Sweep {
  Shape shape;
  std::vector<int> stored, sums;  // Its results. The sums are all over the same axes.
  std::vector<int> computed;      // Constants and operations, in order.
  std::vector<Operand> read;
};

// In the order that they are to run. It adds values for the copies that it needs.
std::vector<Sweep> Schedule(Values& values);

}  // namespace convxla

#endif  // OPS_ENGINE_SWEEPS_SCHEDULE_H_
