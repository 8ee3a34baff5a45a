#ifndef OPS_ENGINE_REGION_GPU_PASS_H_
#define OPS_ENGINE_REGION_GPU_PASS_H_

#include <atomic>
#include <string>
#include <vector>

#include "ops/core/device.h"
#include "ops/core/program.h"
#include "ops/gpu/kernels/pointwise.h"

namespace convxla {

// A program's element-wise steps as one launch on a GPU.
class GpuPass {
 public:
  // Computes the program's result, broadcast to `shape`, which has elements. The value of the step
  // `given`, if that is not -1, comes from the caller.
  GpuPass(const ShapedProgram& program, int given, Shape shape);

  // `result` may be `given`, if they are alike in shape and type.
  void Run(Device& device, const void* const* inputs, const void* given, void* result) const;

 private:
  void Launch(Device& device, const gpu::kernels::PointwiseArguments& arguments) const;
  // Throws unless the kernel has given right results on this kind of GPU, in this process.
  void CheckOnce(Device& device) const;
  // Runs the kernel on small tensors of its own, and says what it did wrong, if anything.
  std::string FindFault(Device& device) const;

  // The kernel's steps, as it numbers them. An input's number is its view's.
  Program steps_;
  size_t rank_;
  mutable std::atomic<const DeviceDescription*> checked_on_{nullptr};
  std::string kernel_;
  gpu::kernels::PointwiseArguments arguments_{};
  std::vector<int> inputs_;  // Of each view, or -1 for the given value.
  int lanes_;
};

}  // namespace convxla

#endif  // OPS_ENGINE_REGION_GPU_PASS_H_
