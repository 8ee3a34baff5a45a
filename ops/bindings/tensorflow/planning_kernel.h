#ifndef OPS_BINDINGS_TENSORFLOW_PLANNING_KERNEL_H_
#define OPS_BINDINGS_TENSORFLOW_PLANNING_KERNEL_H_

#include <memory>
#include <mutex>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "ops/bindings/attributes.h"
#include "ops/core/recent_map.h"
#include "ops/engine/primitive.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace convxla {

// What the kernels share, on CPU and GPU alike. All that follows from the inputs' shapes is worked
// out once for each set of them.
class PlanningKernel : public tf::OpKernel {
 public:
  explicit PlanningKernel(tf::OpKernelConstruction* context);
  void Compute(tf::OpKernelContext* context) final;
  // TensorFlow runs an op that says no on the thread that it is on, and so one after another.
  bool IsExpensive() override { return !runs_in_turn_ && OpKernel::IsExpensive(); }

 protected:
  struct Planned {
    virtual ~Planned() = default;
    tf::TensorShape result;
    std::vector<int> reusable_inputs;  // Their buffers may serve for the result.
  };

  // These two throw Error. Plan() is called for new shapes.
  virtual std::shared_ptr<Planned> Plan(tf::OpKernelContext* context, Timing timing) = 0;
  virtual void Run(tf::OpKernelContext* context, const Planned& planned) = 0;

  // For a kernel whose one output is planned.result.
  static void* AllocateResult(tf::OpKernelContext* context, const Planned& planned);

  // An input's shape; or its values, if it is one of sizes_inputs_.
  Shape ShapeOrSizes(tf::OpKernelContext* context, int input) const;
  // For an input that is a filter.
  std::optional<Primitive::Keeping> KeepingOf(tf::OpKernelContext* context, int input);

  // On the context's thread pool or stream, with memory from its allocator.
  std::unique_ptr<Device> DeviceOf(tf::OpKernelContext* context) const;

  const bool on_gpu_;
  // The inputs that spell out a shape, with their names.
  std::vector<std::pair<int, const char*>> sizes_inputs_;

 private:
  using Key = absl::InlinedVector<int64_t, 64>;
  std::shared_ptr<const Planned> PlannedFor(tf::OpKernelContext* context);

  bool trains_ = false, runs_in_turn_ = false;
  std::vector<bool> known_sources_;
  std::mutex mutex_;
  // One eager kernel serves every layer with its attributes.
  RecentMap<Key, std::shared_ptr<const Planned>> planned_{64};
  Timing timing_ = Timing::kAtOnce;
  std::vector<FilterWatch> watches_;  // For each input.
};

// With the context's thread pool and allocator.
std::unique_ptr<Device> CpuDeviceOf(tf::OpKernelContext* context);

}  // namespace convxla

#endif  // OPS_BINDINGS_TENSORFLOW_PLANNING_KERNEL_H_
