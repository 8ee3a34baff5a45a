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
  // What it computes. The results are the stored steps and then the sums.
  struct Goal {
    Shape shape;  // Which is not empty, and which each of the steps is broadcast to.
    std::vector<int> stored, summed;
    // Of each sum, in float32: `shape` with 1 for some adjacent axes. Every operand must step
    // evenly through the axes after those, or through those themselves if they are the last.
    Shape sum_shape;
  };

  struct Data {
    const void* const* inputs;
    const void* given;
    void* const*
        results;  // An only one may be `given`, and each may be one of its reusable_inputs().
    // Where those two begin, if they hold only a part. They then have the same shape.
    int64_t first_element = 0;
  };

  // Computes from the inputs and the value of the step `given`, if that is not -1. With
  // `keeps_columns`, rows are pixels and columns are channels.
  Pass(const ShapedProgram& program, const Goal& goal, int given = -1, bool keeps_columns = false);

  bool needs_whole_rows() const { return has_row_mean_; }
  // Those of which an element is read only before the result's element in its place is written.
  std::vector<int> reusable_inputs(int result) const;
  double cycles_per_element() const { return cycles_per_element_; }

  // For a pass with no sums.
  void Run(const Data& data, Range rows, Range columns) const;
  // The order of a sum depends on the shapes alone.
  void RunAll(const Data& data, CpuDevice& device) const;

 private:
  struct Instruction {
    enum Kind { kConstant, kLoad, kKernel, kRowMean, kRepeat, kSum } kind;
    bool per_row = false;  // Has one value for each row.
    std::vector<int> arguments;
    ElementwiseKernel kernel = nullptr;
    Operation operation = Operation::kCast;  // These two are for float64.
    double value = 0;
    std::vector<float> copies;  // Of a constant.
    std::vector<View> views;
    int result = -1;
    int buffer = -1;
    bool owns_buffer = false;  // And so can keep a broadcast operand from block to block.
  };
  class Compiler;
  class Runner;

  void AssignBuffers();
  int64_t RowsInBlock(int64_t columns) const;
  void RunWithSums(const Data& data, CpuDevice& device) const;
  void RunInFloat64(const Data& data, Range rows, Range columns) const;

  std::vector<Instruction> instructions_;
  std::vector<DType> types_;  // Of the stored results.
  int sums_ = 0;
  int64_t summed_rows_ = 1;  // In each sum; 1 if it is over the columns.
  Shape sizes_;              // Coalesced.
  int64_t rows_, columns_;
  std::vector<int64_t>
      cuts_;  // Columns where a block ends, so that it reads one piece of a concat.
  bool has_row_mean_ = false, has_float64_ = false;
  int buffers_ = 0;
  int64_t block_floats_;
  double cycles_per_element_ = 0;
};

// Roughly, while its operands are in the first-level cache.
double CyclesPerVector(Operation operation);

}  // namespace convxla::cpu

#endif  // OPS_CPU_ELEMENTWISE_PASS_H_
