#ifndef OPS_ENGINE_SWEEPS_SWEEPS_H_
#define OPS_ENGINE_SWEEPS_SWEEPS_H_

#include <memory>
#include <vector>

#include "ops/core/device.h"
#include "ops/core/program.h"

namespace convxla {

// A program of element-wise steps and sums, with any number of results, planned for the CPU and its
// inputs' shapes. It goes over its tensors once for each round of sums that it has to wait for.
// Any number of threads may run it at once. It may throw Error.
class Sweeps {
 public:
  // Memory that the caller provides. Buffers are numbered: the inputs, and then these.
  struct Room {
    DType type;
    int64_t elements;
    int donor;  // An input that may be overwritten to serve as this, or -1.
  };
  struct Result {
    int buffer;  // Which other results may have too.
    Shape shape;
  };

  Sweeps(const Program& program, const std::vector<Shape>& inputs, const std::vector<int>& results);
  ~Sweeps();

  const std::vector<Room>& rooms() const { return rooms_; }
  const std::vector<Result>& results() const { return results_; }
  // How many of its passes go over at least so many elements.
  int CountPasses(int64_t elements) const;

  void Run(void* const* buffers, Device& device) const;

 private:
  struct Planned;

  size_t inputs_;
  std::vector<std::unique_ptr<Planned>> passes_;
  std::vector<Room> rooms_;
  std::vector<Result> results_;
};

}  // namespace convxla

#endif  // OPS_ENGINE_SWEEPS_SWEEPS_H_
