// The kernel of what the graph rewriter makes of a region, and of the ops that stand for one.
#include "ops/bindings/programs.h"
#include "ops/bindings/tensorflow/gpu_support.h"
#include "ops/bindings/tensorflow/planning_kernel.h"
#include "ops/bindings/tensorflow/quantized.h"
#include "ops/engine/region/region.h"
#include "tensorflow/core/util/determinism.h"
#include "tsl/platform/tensor_float_32_utils.h"

namespace convxla {
namespace {

class RegionKernel : public PlanningKernel {
 public:
  explicit RegionKernel(tf::OpKernelConstruction* context) : PlanningKernel(context) {
    OP_REQUIRES_OK(context, AsStatus([&] {
                     program_ = def().op() == "ConvxlaQuantized" ? ProgramOfQuantized(context)
                                                                 : ProgramOf(context);
                   }));
    for (const Step& step : program_) {
      const auto input = [&](int argument) {
        return program_[step.arguments[argument]].numbers[0];
      };
      if (step.has_filter()) filters_.push_back(input(1));
      for (size_t i = 0; step.is_head() && i < step.arguments.size(); ++i) {
        if (step.TakesSizes(i)) sizes_inputs_.emplace_back(input(i), "input_sizes");
      }
    }
  }

 private:
  struct WithRegion : Planned {
    WithRegion(const Program& program, const std::vector<Shape>& shapes, Timing timing, int threads,
               bool on_gpu)
        : region(program, shapes, timing, threads, on_gpu) {
      Check(tf::TensorShape::BuildTensorShape(region.shape(), &result));
      reusable_inputs = region.reusable_inputs();
    }
    Region region;
  };

  std::shared_ptr<Planned> Plan(tf::OpKernelContext* context, Timing timing) override {
    std::vector<Shape> shapes;
    for (int i = 0; i < context->num_inputs(); ++i) shapes.push_back(ShapeOrSizes(context, i));
    return std::make_shared<WithRegion>(program_, shapes, timing, DeviceOf(context)->threads(),
                                        on_gpu_);
  }

  void Run(tf::OpKernelContext* context, const Planned& planned) override {
    void* const result = AllocateResult(context, planned);
    absl::InlinedVector<const void*, 16> inputs(context->num_inputs());
    absl::InlinedVector<std::optional<Primitive::Keeping>, 16> keeping(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = context->input(i).data();
    for (const int filter : filters_) keeping[filter] = KeepingOf(context, filter);
    BackendConfig config;
    config.tensor_cores = tsl::tensor_float_32_execution_enabled();
    config.deterministic = tf::OpDeterminismRequired();
    static_cast<const WithRegion&>(planned).region.Run(
        {inputs.data(), keeping.data(), config, *DeviceOf(context)}, result);
  }

  Program program_;
  std::vector<int> filters_;
};

REGISTER_KERNEL_BUILDER(Name("ConvxlaRegion").Device(tf::DEVICE_CPU), RegionKernel);
REGISTER_KERNEL_BUILDER(Name("ConvxlaRewrittenConv").Device(tf::DEVICE_CPU), RegionKernel);
REGISTER_KERNEL_BUILDER(Name("ConvxlaQuantized").Device(tf::DEVICE_CPU), RegionKernel);
CONVXLA_GPU_KERNEL("ConvxlaRegion", RegionKernel, );

}  // namespace
}  // namespace convxla
