// The terms of a rewritten convolution, when they are not all scales, biases and one side input.
#ifndef OPS_BINDINGS_TENSORFLOW_BROADCAST_EPILOGUE_H_
#define OPS_BINDINGS_TENSORFLOW_BROADCAST_EPILOGUE_H_

#include <vector>

#include "ops/core/shapes.h"

namespace convxla {

struct Term {
  const void* data;
  DType type;
  Shape shape;
  bool multiplies;  // Otherwise it is added, times its weight.
  double weight;
};

// Writes rows [begin, end) of the result, where a row is its last dimension. It starts as 0, takes
// in each term in turn, and then the problem's activation and rounding.
void ApplyTerms(const Problem& problem, double slope, const std::vector<Term>& terms,
                const Shape& shape, void* result, int64_t begin, int64_t end);

}  // namespace convxla

#endif  // OPS_BINDINGS_TENSORFLOW_BROADCAST_EPILOGUE_H_
