#ifndef OPS_CPU_ELEMENTWISE_PASS_H_
#define OPS_CPU_ELEMENTWISE_PASS_H_

#include <map>
#include <utility>
#include <vector>

#include "ops/cpu/cpu_device.h"
#include "ops/cpu/elementwise/views.h"

namespace convxla::cpu {

// The element-wise steps of a program, run in their order on one small block of the result after
// another. Each step is a vector loop over float32 buffers that stay in the first-level cache.
class Pass {
 public:
  struct Data {
    const void* const* inputs;
    const void* given;
    void* result;  // It may be `given`, or an input that is in reusable_inputs().
    // Where those two begin, if they hold only a part. They then have the same shape.
    int64_t first_element = 0;
  };

  // Computes `root`, which is not empty, from the inputs and the value of the step `given`, if that
  // is not -1. With `keeps_columns`, rows are pixels and columns are channels.
  Pass(const ShapedProgram& program, int root, int given, bool keeps_columns);

  bool needs_whole_rows() const { return has_row_mean_; }
  // Those of which an element is read only for the result's element in the same place.
  std::vector<int> reusable_inputs() const;
  double cycles_per_element() const { return cycles_per_element_; }

  void Run(const Data& data, Range rows, Range columns) const;
  void RunAll(const Data& data, CpuDevice& device) const;

 private:
  struct Instruction {
    enum Kind { kConstant, kLoad, kKernel, kRowMean, kRepeat } kind;
    bool per_row = false;  // Has one value for each row.
    std::vector<int> arguments;
    ElementwiseKernel kernel = nullptr;
    Operation operation = Operation::kCast;  // These two are for float64.
    double value = 0;
    std::vector<float> copies;  // Of a constant.
    std::vector<View> views;
    int buffer = -1;
    bool owns_buffer = false;  // And so can keep a broadcast operand from block to block.
  };
  class Compiler;
  class Runner;

  void AssignBuffers();
  void RunInFloat64(const Data& data, Range rows, Range columns) const;

  std::vector<Instruction> instructions_;
  DType type_;
  Shape sizes_;  // Coalesced.
  int64_t rows_, columns_;
  std::vector<int64_t>
      cuts_;  // Columns where a block ends, so that it reads one piece of a concat.
  bool has_row_mean_ = false, has_float64_ = false;
  int buffers_ = 0;
  int64_t block_floats_;
  double cycles_per_element_ = 0;
};

}  // namespace convxla::cpu

#endif  // OPS_CPU_ELEMENTWISE_PASS_H_
