// The kernel of what sequence_pass.cc makes of a run of regions.
#include <map>

#include "ops/bindings/tensorflow/inner_nodes.h"
#include "ops/bindings/tensorflow/region_kernel.h"
#include "ops/bindings/tensorflow/unpack_kernel.h"
#include "ops/engine/sequence/sequence.h"
#include "tsl/profiler/lib/traceme.h"

namespace convxla {
namespace {

using tsl::profiler::TraceMe;

class SequenceKernel : public ProgramKernel {
 public:
  explicit SequenceKernel(tf::OpKernelConstruction* context) : ProgramKernel(context) {
    OP_REQUIRES_OK(context, AsStatus([&] { ReadMembers(context); }));
  }

 private:
  struct WithSequence : Planned {
    WithSequence(Members members, Timing timing, int threads)
        : results(members.outputs.size()), sequence(std::move(members), timing, threads) {
      for (size_t i = 0; i < results.size(); ++i)
        Check(tf::TensorShape::BuildTensorShape(sequence.shape(i), &results[i]));
    }
    std::vector<tf::TensorShape> results;
    Sequence sequence;
  };

  // Nodes that unpack come first. To the engine, their results are further inputs.
  void ReadMembers(tf::OpKernelConstruction* context) {
    tf::DataTypeVector types = input_types();
    const auto has_type = [&](size_t value, tf::DataType type) {
      return value < types.size() && types[value] == type;
    };
    for (const std::string& serialized : Attribute<std::vector<std::string>>(context, "nodes")) {
      InnerNode node(context, serialized);
      const tf::OpKernel& kernel = *node.kernel;
      for (int i = 0; i < kernel.num_inputs(); ++i) {
        Require(has_type(node.inputs[i], kernel.input_type(i)), kernel.name(), " cannot take ",
                node.inputs[i]);
      }
      const int result = types.size();
      types.insert(types.end(), kernel.output_types().begin(), kernel.output_types().end());
      if (const auto* const region = dynamic_cast<const RegionKernel*>(&kernel)) {
        std::vector<int> tensors = node.inputs;
        for (int& value : tensors) {
          if (value >= num_inputs() && value < first_result())
            value = parts_[value - num_inputs()].input;
        }
        Survey(region->program(), tensors);
        tags_[kernel.name()] = tf::FormatNodeDefForError(kernel.def());
        members_.list.push_back({kernel.name(), region->program(), node.inputs, result});
        continue;
      }
      const auto* const unpack = dynamic_cast<const UnpackKernel*>(&kernel);
      Require(unpack && members_.list.empty() && node.inputs[0] < num_inputs(), kernel.name(),
              " is no region");
      for (const UnpackKernel::Part& part : unpack->parts())
        parts_.push_back({node.inputs[0], part.begin});
      unpacking_.push_back(std::move(node));
    }
    std::vector<int>& outputs = members_.outputs = Attribute<std::vector<int>>(context, "outputs");
    Require(static_cast<int>(outputs.size()) == num_outputs(), "outputs and Tout differ in length");
    for (int i = 0; i < num_outputs(); ++i) {
      Require(outputs[i] > (i > 0 ? outputs[i - 1] : first_result() - 1) &&
                  has_type(outputs[i], output_type(i)),
              "output ", i, " is no later result of its type");
    }
  }

  std::shared_ptr<Planned> Plan(tf::OpKernelContext* context, Timing timing) override {
    Members members = members_;
    members.shapes = InputShapes(context);
    for (const InnerNode& node : unpacking_) {
      const auto& unpack = static_cast<const UnpackKernel&>(*node.kernel);
      unpack.RequireRoom(ToShape(context->input(node.inputs[0]).shape()));
      for (const UnpackKernel::Part& part : unpack.parts())
        members.shapes.push_back(ToShape(part.shape));
    }
    const int threads = DeviceOf(context)->threads();
    return NamingMembers(
        [&] { return std::make_shared<WithSequence>(std::move(members), timing, threads); });
  }

  void Run(tf::OpKernelContext* context, const Planned& given) override {
    const auto& planned = static_cast<const WithSequence&>(given);
    absl::InlinedVector<void*, 4> outputs;
    for (int i = 0; i < num_outputs(); ++i) {
      tf::Tensor* output = nullptr;
      Check(context->allocate_output(i, planned.results[i], &output));
      outputs.push_back(output->data());
    }
    // A profile has a line for each member, as if it were a node.
    Sequence::Tracer tracer;
    if (TraceMe::Active()) {
      tracer = [](const std::string& name) {
        return std::make_shared<TraceMe>([&] { return name + ":ConvxlaRegion"; });
      };
    }
    Arguments arguments = ArgumentsOf(context);
    arguments.data.reserve(first_result());
    arguments.keeping.reserve(first_result());
    for (const auto& [input, offset] : parts_) {
      arguments.data.push_back(static_cast<const char*>(arguments.data[input]) + offset);
      arguments.keeping.push_back(arguments.keeping[input]);
    }
    NamingMembers(
        [&] { planned.sequence.Run(arguments.Call(*DeviceOf(context)), outputs.data(), tracer); });
  }

  // With its tag in the message, TensorFlow shows where the user's code made a member.
  template <class Body>
  auto NamingMembers(Body body) const -> decltype(body()) {
    try {
      return body();
    } catch (const MemberError& error) {
      const auto tag = tags_.find(error.member);
      Fail(error.code(), error.what(), " [[", tag == tags_.end() ? error.member : tag->second,
           "]]");
    }
  }

  int first_result() const { return num_inputs() + parts_.size(); }

  struct Part {
    int input;
    int64_t offset;
  };
  std::vector<InnerNode> unpacking_;
  std::vector<Part> parts_;
  Members members_;
  std::map<std::string, std::string> tags_;  // By name.
};

REGISTER_KERNEL_BUILDER(Name("ConvxlaSequence").Device(tf::DEVICE_CPU), SequenceKernel);

}  // namespace
}  // namespace convxla
