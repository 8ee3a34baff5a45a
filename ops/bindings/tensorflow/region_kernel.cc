#include "ops/bindings/tensorflow/region_kernel.h"

#include <numeric>

#include "absl/algorithm/container.h"
#include "ops/bindings/programs.h"
#include "ops/bindings/tensorflow/gpu_support.h"
#include "ops/bindings/tensorflow/quantized.h"
#include "tensorflow/core/util/determinism.h"
#include "tsl/platform/tensor_float_32_utils.h"

namespace convxla {

void ProgramKernel::Survey(const Program& program, const std::vector<int>& inputs) {
  for (const Step& step : program) {
    const auto input = [&](int argument) {
      return inputs[program[step.arguments[argument]].numbers[0]];
    };
    if (step.has_filter() && input(1) < num_inputs() && !absl::c_linear_search(filters_, input(1)))
      filters_.push_back(input(1));
    for (size_t i = 0; step.is_head() && i < step.arguments.size(); ++i) {
      if (!step.TakesSizes(i)) continue;
      Require(input(i) < num_inputs() && input_type(input(i)) == tf::DT_INT32,
              "sizes must be known beforehand");
      sizes_inputs_.emplace_back(input(i), "input_sizes");
    }
  }
}

std::vector<Shape> ProgramKernel::InputShapes(tf::OpKernelContext* context) const {
  std::vector<Shape> shapes;
  for (int i = 0; i < context->num_inputs(); ++i) shapes.push_back(ShapeOrSizes(context, i));
  return shapes;
}

ProgramKernel::Arguments ProgramKernel::ArgumentsOf(tf::OpKernelContext* context) {
  Arguments arguments;
  arguments.data.resize(num_inputs());
  arguments.keeping.resize(num_inputs());
  for (int i = 0; i < num_inputs(); ++i) arguments.data[i] = context->input(i).data();
  for (const int filter : filters_) arguments.keeping[filter] = KeepingOf(context, filter);
  return arguments;
}

RegionCall ProgramKernel::Arguments::Call(Device& device) const {
  BackendConfig config;
  config.tensor_cores = tsl::tensor_float_32_execution_enabled();
  config.deterministic = tf::OpDeterminismRequired();
  return {data.data(), keeping.data(), config, device};
}

struct RegionKernel::WithRegion : Planned {
  WithRegion(const Program& program, const std::vector<Shape>& shapes, Timing timing, int threads,
             bool on_gpu)
      : region(program, shapes, timing, threads, on_gpu) {
    Check(tf::TensorShape::BuildTensorShape(region.shape(), &result));
    reusable_inputs = region.reusable_inputs();
  }
  Region region;
};

RegionKernel::RegionKernel(tf::OpKernelConstruction* context) : ProgramKernel(context) {
  OP_REQUIRES_OK(context, AsStatus([&] {
                   const std::string& op = def().op();
                   program_ = op == "ConvxlaQuantized"          ? ProgramOfQuantized(context)
                              : op == "ConvxlaQuantizedMaxPool" ? ProgramOfQuantizedMaxPool(context)
                                                                : ProgramOf(context);
                   std::vector<int> inputs(num_inputs());
                   std::iota(inputs.begin(), inputs.end(), 0);
                   Survey(program_, inputs);
                 }));
}

std::shared_ptr<PlanningKernel::Planned> RegionKernel::Plan(tf::OpKernelContext* context,
                                                            Timing timing) {
  return std::make_shared<WithRegion>(program_, InputShapes(context), timing,
                                      DeviceOf(context)->threads(), on_gpu_);
}

void RegionKernel::Run(tf::OpKernelContext* context, const Planned& planned) {
  void* const result = AllocateResult(context, planned);
  static_cast<const WithRegion&>(planned).region.Run(ArgumentsOf(context).Call(*DeviceOf(context)),
                                                     result);
}

REGISTER_KERNEL_BUILDER(Name("ConvxlaRegion").Device(tf::DEVICE_CPU), RegionKernel);
REGISTER_KERNEL_BUILDER(Name("ConvxlaRewrittenConv").Device(tf::DEVICE_CPU), RegionKernel);
REGISTER_KERNEL_BUILDER(Name("ConvxlaQuantized").Device(tf::DEVICE_CPU), RegionKernel);
REGISTER_KERNEL_BUILDER(Name("ConvxlaQuantizedMaxPool").Device(tf::DEVICE_CPU), RegionKernel);
CONVXLA_GPU_KERNEL("ConvxlaRegion", RegionKernel, );

}  // namespace convxla
