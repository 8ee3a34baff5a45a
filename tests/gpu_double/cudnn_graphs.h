#ifndef TESTS_GPU_DOUBLE_CUDNN_GRAPHS_H_
#define TESTS_GPU_DOUBLE_CUDNN_GRAPHS_H_

#include <cudnn.h>

#include <map>
#include <vector>

namespace gpu_double {

// A descriptor of cuDNN's backend API, with copies of those that it refers to.
struct Description {
  using Name = cudnnBackendAttributeName_t;

  cudnnBackendDescriptorType_t type;
  std::map<Name, std::vector<int64_t>> numbers;  // Enumerators and pointers too.
  std::map<Name, std::vector<Description>> parts;
  bool finalized = false;

  int64_t Number(Name name) const { return numbers.at(name).at(0); }
  const Description& Part(Name name) const { return parts.at(name).at(0); }
};

// Runs an operation graph by its definition, on memory that is given by the tensors' ids. `error`
// is added to each element of the convolution's result.
void Evaluate(const Description& graph, const std::map<int64_t, void*>& memory, double error);

}  // namespace gpu_double

#endif  // TESTS_GPU_DOUBLE_CUDNN_GRAPHS_H_
