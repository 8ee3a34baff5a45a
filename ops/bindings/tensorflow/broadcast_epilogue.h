// The terms of a rewritten convolution, which broadcast against its result.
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

// The product of factors, or the sum of addends, that are scalars or have a value for each channel.
class ChannelVector {
 public:
  // `type` is float32 or float64. `room` is used unless one term is the answer as it stands.
  ChannelVector(DType type, int64_t channels, std::vector<double>& room)
      : type_(type), channels_(channels), room_(room) {}

  void Take(const Term& term, void* data);
  void* data() const { return data_; }  // Null if there was no term.

 private:
  template <class T>
  void Combine(const Term& term, const void* data, bool scalar);

  DType type_;
  int64_t channels_;
  std::vector<double>& room_;
  void* data_ = nullptr;
};

// Writes rows [begin, end) of the result, where a row is its last dimension. It starts as 0, takes
// in each term in turn, and then the problem's activation and rounding.
void ApplyTerms(const Problem& problem, double slope, const std::vector<Term>& terms,
                const Shape& shape, void* result, int64_t begin, int64_t end);

}  // namespace convxla

#endif  // OPS_BINDINGS_TENSORFLOW_BROADCAST_EPILOGUE_H_
