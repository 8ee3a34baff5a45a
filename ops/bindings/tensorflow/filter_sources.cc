#include "ops/bindings/tensorflow/filter_sources.h"

#include <atomic>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "tensorflow/core/common_runtime/optimization_registry.h"

namespace convxla {
namespace {

namespace tf = ::tensorflow;

// Their buffers can travel on to other graphs and to eager code, so these hold for the process.
std::atomic<bool> reference_variables_seen{false}, in_place_ops_seen{false};

bool HasKnownSource(const tf::Node* node, int input) {
  constexpr absl::string_view kViews[] = {"Identity", "Reshape", "ExpandDims",
                                          "Squeeze",  "Enter",   "Switch"};
  while (node->input_node(input, &node).ok()) {
    if (!absl::c_linear_search(kViews, node->type_string()))
      return node->IsConstant() || node->type_string() == "ReadVariableOp";
    input = 0;
  }
  return false;
}

class FilterSourcePass : public tf::GraphOptimizationPass {
 public:
  absl::Status Run(const tf::GraphOptimizationPassOptions& options) override {
    if (!options.graph) return absl::OkStatus();
    std::vector<tf::Node*> ours;
    bool trains = false;
    for (tf::Node* node : (*options.graph)->op_nodes()) {
      const std::string& op = node->type_string();
      if (absl::StartsWith(op, "Convxla") && node->num_inputs() > 1) ours.push_back(node);
      trains |= absl::StrContains(op, "BackpropFilter");
      if (absl::StartsWith(op, "Inplace")) in_place_ops_seen = true;
      if (absl::c_any_of(node->output_types(), tf::IsRefType)) reference_variables_seen = true;
    }
    for (tf::Node* node : ours) {
      node->AddAttr(kTrainsAttribute, trains);
      node->AddAttr(kKnownSourceAttribute, HasKnownSource(node, 1));
    }
    return absl::OkStatus();
  }
};

// By then calls are inlined, and what no fetch needs is pruned.
REGISTER_OPTIMIZATION(tf::OptimizationPassRegistry::POST_REWRITE_FOR_EXEC, 0, FilterSourcePass);

}  // namespace

bool MayBeWrittenInPlace(bool known_source) {
  return in_place_ops_seen || (reference_variables_seen && !known_source);
}

}  // namespace convxla
