#ifndef OPS_BINDINGS_TENSORFLOW_CONV_KERNEL_H_
#define OPS_BINDINGS_TENSORFLOW_CONV_KERNEL_H_

#include <memory>
#include <mutex>

#include "absl/container/inlined_vector.h"
#include "ops/bindings/attributes.h"
#include "ops/core/recent_map.h"
#include "ops/engine/primitive.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace convxla {

// What the kernels share, on CPU and GPU alike. All that follows from the inputs' shapes is worked
// out once for each set of them.
class ConvKernel : public tf::OpKernel {
 public:
  ConvKernel(tf::OpKernelConstruction* context, Kind kind);
  void Compute(tf::OpKernelContext* context) final;

 protected:
  struct Planned {
    virtual ~Planned() = default;
    tf::TensorShape result;
    std::unique_ptr<Primitive> primitive;
  };

  // These two throw Error. Plan() is called for new shapes, and ends with Complete().
  virtual std::shared_ptr<Planned> Plan(tf::OpKernelContext* context) = 0;
  virtual void Run(tf::OpKernelContext* context, const Planned& planned, void* result) = 0;

  std::shared_ptr<Planned> Complete(std::shared_ptr<Planned> planned, const Problem& problem,
                                    const Shape& result);
  // On the context's thread pool or stream, with scratch from its allocator.
  void Launch(tf::OpKernelContext* context, const Planned& planned, const Operands& operands);

  Attributes attributes_;

 private:
  using Key = absl::InlinedVector<int64_t, 40>;
  std::shared_ptr<const Planned> PlannedFor(tf::OpKernelContext* context);

  const Kind kind_;
  const bool on_gpu_;
  bool trains_ = false, known_filter_source_ = false;
  std::mutex mutex_;
  // One eager kernel serves every layer with its attributes.
  RecentMap<Key, std::shared_ptr<const Planned>> planned_{64};
  bool has_planned_ = false;
  FilterWatch filters_;
};

}  // namespace convxla

#endif  // OPS_BINDINGS_TENSORFLOW_CONV_KERNEL_H_
