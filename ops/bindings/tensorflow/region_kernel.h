#ifndef OPS_BINDINGS_TENSORFLOW_REGION_KERNEL_H_
#define OPS_BINDINGS_TENSORFLOW_REGION_KERNEL_H_

#include "ops/bindings/tensorflow/planning_kernel.h"
#include "ops/engine/region/region.h"

namespace convxla {

// What the kernels that run programs share.
class ProgramKernel : public PlanningKernel {
 protected:
  using PlanningKernel::PlanningKernel;

  struct Arguments {
    RegionCall Call(Device& device) const;  // With TensorFlow's settings.

    absl::InlinedVector<const void*, 16> data;
    absl::InlinedVector<std::optional<Primitive::Keeping>, 16> keeping;
  };

  // Notes which of the kernel's inputs the program takes as filters and as sizes. `inputs` has the
  // position of each of its own, which may be past the kernel's.
  void Survey(const Program& program, const std::vector<int>& inputs);
  std::vector<Shape> InputShapes(tf::OpKernelContext* context) const;
  Arguments ArgumentsOf(tf::OpKernelContext* context);

 private:
  std::vector<int> filters_;
};

// Of what the graph rewriter makes of a region, and of the ops that stand for one.
class RegionKernel : public ProgramKernel {
 public:
  explicit RegionKernel(tf::OpKernelConstruction* context);
  const Program& program() const { return program_; }

 private:
  struct WithRegion;
  std::shared_ptr<Planned> Plan(tf::OpKernelContext* context, Timing timing) override;
  void Run(tf::OpKernelContext* context, const Planned& planned) override;

  Program program_;
};

}  // namespace convxla

#endif  // OPS_BINDINGS_TENSORFLOW_REGION_KERNEL_H_
