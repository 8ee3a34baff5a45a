#ifndef OPS_ENGINE_REGION_REGION_H_
#define OPS_ENGINE_REGION_REGION_H_

#include <memory>
#include <optional>
#include <vector>

#include "ops/core/program.h"
#include "ops/engine/primitive.h"

namespace convxla {

// One run of a region.
struct RegionCall {
  const void* const* inputs;
  // For each input, where it is a filter that may be kept. Null if none is.
  const std::optional<Primitive::Keeping>* keeping;
  BackendConfig config;
  Device& device;
  void* scratch = nullptr;  // As Primitive::Run() takes it.
};

// A program, planned for a kind of device and for its inputs' shapes. Any number of threads may run
// it at once. It may throw Error.
class Region {
 public:
  // `threads` are as many as it is likely to have.
  Region(const Program& program, const std::vector<Shape>& inputs, Timing timing, int threads = 1,
         bool on_gpu = false);
  ~Region();

  const ShapedProgram& program() const { return program_; }
  const Shape& shape() const { return program_.shape(program_.result()); }
  // Inputs whose memory may be given for the result, if it is as large.
  const std::vector<int>& reusable_inputs() const { return reusable_inputs_; }
  bool has_bands() const;  // See bands.h.
  // As CpuScratchBudget(). It is 0 on a GPU, where scratch is allocated once its size is known.
  int64_t ScratchBudget(const BackendConfig& config) const;

  void Run(const RegionCall& call, void* result) const;

 private:
  struct Stages;

  const ShapedProgram program_;
  std::unique_ptr<Stages> stages_;
  std::vector<int> reusable_inputs_;
};

}  // namespace convxla

#endif  // OPS_ENGINE_REGION_REGION_H_
