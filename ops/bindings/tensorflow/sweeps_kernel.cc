// The kernel of what the graph rewriter makes of the element-wise ops and sums of a training step.
#include "ops/bindings/programs.h"
#include "ops/bindings/tensorflow/locked_variables.h"
#include "ops/bindings/tensorflow/planning_kernel.h"
#include "ops/engine/sweeps/sweeps.h"

namespace convxla {
namespace {

tf::DataType ToDataType(DType type) {
  return type == DType::kF32    ? tf::DT_FLOAT
         : type == DType::kF16  ? tf::DT_HALF
         : type == DType::kBF16 ? tf::DT_BFLOAT16
                                : tf::DT_BOOL;
}

class SweepsKernel : public PlanningKernel {
 public:
  explicit SweepsKernel(tf::OpKernelConstruction* context) : PlanningKernel(context) {
    OP_REQUIRES_OK(context, AsStatus([&] { ReadAttributes(context); }));
  }

 private:
  struct WithSweeps : Planned {
    WithSweeps(const Program& program, std::vector<Shape> shapes, const std::vector<int>& results)
        : inputs(std::move(shapes)), sweeps(program, inputs, results) {
      for (const Sweeps::Result& each : sweeps.results())
        Check(tf::TensorShape::BuildTensorShape(each.shape, &result_shapes.emplace_back()));
    }
    std::vector<Shape> inputs;
    Sweeps sweeps;
    std::vector<tf::TensorShape> result_shapes;
  };

  void ReadAttributes(tf::OpKernelConstruction* context) {
    program_ = ParseProgram(Attribute<std::string>(context, "program"));
    results_ = Attribute<std::vector<int>>(context, "results");
    RequireInputTypes(context, program_, /*has_variables=*/true);
    for (int i = 0; i < num_inputs(); ++i) {
      Require(input_type(i) != tf::DT_INT8, "sweeps do not take int8");
      if (input_type(i) == tf::DT_INT32) sizes_inputs_.emplace_back(i, "a list of sizes or axes");
      if (input_type(i) == tf::DT_RESOURCE) variables_.push_back(i);
    }
    Require(results_.size() == num_outputs() + variables_.size(),
            "there must be a result for each output and each variable");
    for (int i = 0; i < static_cast<int>(results_.size()); ++i) {
      const size_t step = results_[i];
      const tf::DataType type = i < num_outputs() ? output_type(i) : tf::DT_FLOAT;
      Require(step < program_.size() && ToDataType(program_[step].type) == type, "result ", i,
              " is missing or has another type");
    }
  }

  std::shared_ptr<Planned> Plan(tf::OpKernelContext* context, Timing) override {
    const LockedVariables variables(context, variables_);
    std::vector<Shape> shapes;
    for (int i = 0; i < context->num_inputs(); ++i) {
      const tf::Tensor* const value = variables.ValueOf(i);
      shapes.push_back(value ? ToShape(value->shape()) : ShapeOrSizes(context, i));
    }
    return std::make_shared<WithSweeps>(program_, shapes, results_);
  }

  static tf::Tensor Provide(tf::OpKernelContext* context, const LockedVariables& variables,
                            const Sweeps::Room& room) {
    const tf::DataType type = ToDataType(room.type);
    if (const tf::Tensor* const value = variables.ValueOf(room.donor)) {
      if (value->RefCountIsOne()) return *value;
    } else if (room.donor >= 0) {
      const auto forwarded =
          context->forward_input(room.donor, tf::OpKernelContext::Params::kNoReservation, type,
                                 {room.elements}, tf::DEVICE_MEMORY, {});
      if (forwarded) return *forwarded;
    }
    tf::Tensor tensor;
    Check(context->allocate_temp(type, {room.elements}, &tensor));
    return tensor;
  }

  void Run(tf::OpKernelContext* context, const Planned& planned) override {
    const auto& with = static_cast<const WithSweeps&>(planned);
    LockedVariables variables(context, variables_);
    for (const int i : variables_)
      RequireShape("a variable", ToShape(variables.ValueOf(i)->shape()), with.inputs[i]);
    absl::InlinedVector<tf::Tensor, 48> tensors(num_inputs());
    for (const Sweeps::Room& room : with.sweeps.rooms())
      tensors.push_back(Provide(context, variables, room));
    // Only now, as a tensor that is held twice is not given away.
    for (int i = 0; i < num_inputs(); ++i)
      tensors[i] = variables.ValueOf(i) ? *variables.ValueOf(i) : context->input(i);
    absl::InlinedVector<void*, 48> buffers;
    for (const tf::Tensor& tensor : tensors) buffers.push_back(tensor.data());
    with.sweeps.Run(buffers.data(), *CpuDeviceOf(context));
    for (int i = 0; i < static_cast<int>(results_.size()); ++i) {
      tf::Tensor value;
      if (!value.CopyFrom(tensors[with.sweeps.results()[i].buffer], with.result_shapes[i]))
        Fail(ErrorCode::kInternal, "result ", i, " has a buffer of another size");
      if (i < num_outputs()) {
        context->set_output(i, std::move(value));
      } else {
        variables.Assign(variables_[i - num_outputs()], value);
      }
    }
  }

  Program program_;
  std::vector<int> results_;
  std::vector<int> variables_;  // Among the inputs.
};

REGISTER_KERNEL_BUILDER(Name("ConvxlaSweeps").Device(tf::DEVICE_CPU), SweepsKernel);
REGISTER_KERNEL_BUILDER(Name("ConvxlaUpdatingSweeps").Device(tf::DEVICE_CPU), SweepsKernel);

}  // namespace
}  // namespace convxla
