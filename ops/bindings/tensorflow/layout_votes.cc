// On a GPU, Grappler moves bias additions, norms and pools to NCHW unless most of a graph's Conv2D
// nodes suit tensor cores. It does not know our ops, so it would put transposes around each of
// them. These passes add nodes that vote for NHWC in their place, and take them away afterwards.
#include "absl/strings/match.h"
#include "ops/bindings/attributes.h"
#include "tensorflow/core/common_runtime/optimization_registry.h"
#include "tensorflow/core/graph/node_builder.h"

namespace convxla {
namespace {

constexpr char kPrefix[] = "convxla_layout_vote";

bool IsOnGpu(const tf::Node& node) {
  return absl::StrContains(node.assigned_device_name(), "/device:GPU:");
}

// A chain of float16 convolutions, which nothing uses and Grappler keeps.
void AddVotes(tf::Graph& graph, const std::string& device, int count) {
  const auto add = [&](tf::NodeBuilder& builder) {
    builder.Device(device).AssignedDevice(device).Attr("_grappler_do_not_remove", true);
    return Checked(builder.Finalize(&graph));
  };
  tf::Node* const filter =
      add(tf::NodeBuilder(graph.NewName(kPrefix), "Placeholder").Attr("dtype", tf::DT_HALF));
  tf::Node* image = filter;
  for (int i = 0; i < count; ++i) {
    image = add(tf::NodeBuilder(graph.NewName(kPrefix), "Conv2D")
                    .Input(image)
                    .Input(filter)
                    .Attr("strides", {1, 1, 1, 1})
                    .Attr("padding", "SAME"));
  }
}

class AddVotesPass : public tf::GraphOptimizationPass {
 public:
  absl::Status Run(const tf::GraphOptimizationPassOptions& options) override {
    if (!options.graph) return absl::OkStatus();
    int lead = 0, stock = 0;  // The lead is that of our channels-last ops over the others.
    std::string device;
    for (const tf::Node* node : (*options.graph)->op_nodes()) {
      const std::string& op = node->type_string();
      bool channels_first;
      if (!IsOnGpu(*node)) continue;
      stock += op == "Conv2D" || op == "Conv3D";
      if (!absl::StartsWith(op, "Convxla") ||
          !tf::TryGetNodeAttr(node->attrs(), "channels_first", &channels_first)) {
        continue;
      }
      lead += channels_first ? -1 : 1;
      device = node->assigned_device_name();
    }
    return AsStatus([&] {
      if (lead > 0) AddVotes(**options.graph, device, stock + 1);
    });
  }
};

class RemoveVotesPass : public tf::GraphOptimizationPass {
 public:
  absl::Status Run(const tf::GraphOptimizationPassOptions& options) override {
    if (!options.graph) return absl::OkStatus();
    std::vector<tf::Node*> votes;
    for (tf::Node* node : (*options.graph)->op_nodes()) {
      if (absl::StartsWith(node->name(), kPrefix)) votes.push_back(node);
    }
    for (tf::Node* node : votes) (*options.graph)->RemoveNode(node);
    return absl::OkStatus();
  }
};

// Grappler runs between the two.
REGISTER_OPTIMIZATION(tf::OptimizationPassRegistry::POST_PLACEMENT, 100, AddVotesPass);
REGISTER_OPTIMIZATION(tf::OptimizationPassRegistry::POST_REWRITE_FOR_EXEC, -1, RemoveVotesPass);

}  // namespace
}  // namespace convxla
