// Makes one node of each run of regions on a CPU, just before a graph runs. It is always on, as a
// quantized model has regions without the rewriter.
//
// A region joins the sequence of one that it reads, unless it would make that wait for anything
// more. So no cycle or deadlock can come of it, and all members are in one branch and loop frame.
#include <deque>
#include <map>
#include <set>
#include <utility>

#include "absl/algorithm/container.h"
#include "ops/bindings/attributes.h"
#include "ops/bindings/tensorflow/filter_sources.h"
#include "tensorflow/core/common_runtime/optimization_registry.h"
#include "tensorflow/core/graph/algorithm.h"
#include "tensorflow/core/graph/node_builder.h"
#include "tensorflow/core/util/device_name_utils.h"

namespace convxla {
namespace {

bool MayBeMember(const tf::Node& node) {
  constexpr absl::string_view kRegions[] = {"ConvxlaRegion", "ConvxlaQuantized",
                                            "ConvxlaQuantizedMaxPool"};
  if (!absl::c_linear_search(kRegions, node.type_string())) return false;
  tf::DeviceNameUtils::ParsedName device;
  // int32 could be sizes, which are needed before a sequence is planned.
  return node.output_type(0) != tf::DT_INT32 &&
         tf::DeviceNameUtils::ParseFullName(node.assigned_device_name(), &device) &&
         device.type == tf::DEVICE_CPU;
}

bool Trains(const tf::Node& node) {
  bool trains = false;
  return tf::TryGetNodeAttr(node.attrs(), kTrainsAttribute, &trains) && trains;
}

// In training, a value with several readers ends its sequence. Otherwise one would have most of a
// step's tensors as inputs or outputs, and hold them all at once.
bool MayPassOn(const tf::Node& member) { return !Trains(member) || member.out_edges().size() == 1; }

// Whether it has its result at once when it has its inputs.
bool IsPrompt(const tf::Node& node) {
  constexpr absl::string_view kOps[] = {"Const",          "_Arg",          "NoOp",
                                        "Identity",       "VarHandleOp",   "ReadVariableOp",
                                        "ConvxlaWeights", "ConvxlaUnpack", "ConvxlaUnbundle"};
  return absl::c_linear_search(kOps, node.type_string());
}

struct Run {
  // Two that wait for the same become one where a region reads both.
  bool IsLike(const Run* other) const {
    return other && other->device == device && other->awaited == awaited;
  }

  std::string device;
  std::vector<tf::Node*> members;
  std::set<std::pair<const tf::Node*, int>> awaited;  // By the first.
};

std::deque<Run> FindRuns(const tf::Graph& graph) {
  std::vector<tf::Node*> order;
  tf::GetReversePostOrder(graph, &order, tf::NodeComparatorName());
  std::deque<Run> runs;
  std::vector<Run*> run_of(graph.num_node_ids());
  std::vector<bool> is_early(graph.num_node_ids());  // It waits for nothing.
  const auto add = [&](tf::Node* node, Run* run) {
    run->members.push_back(node);
    run_of[node->id()] = run;
  };
  for (tf::Node* const node : order) {
    std::vector<const tf::Edge*> waits;
    for (const tf::Edge* edge : node->in_edges()) {
      if (!is_early[edge->src()->id()]) waits.push_back(edge);
    }
    is_early[node->id()] = waits.empty() && IsPrompt(*node);
    if (!MayBeMember(*node)) continue;
    const auto can_join = [&](const Run* run) {
      return run && run->device == node->assigned_device_name() &&
             absl::c_all_of(waits, [&](const tf::Edge* edge) {
               if (run->IsLike(run_of[edge->src()->id()])) return MayPassOn(*edge->src());
               return run->awaited.count({edge->src(), edge->src_output()}) > 0;
             });
    };
    Run* run = nullptr;
    for (const tf::Edge* edge : waits) {
      Run* const other = run_of[edge->src()->id()];
      if (!edge->IsControlEdge() && can_join(other)) run = other;
    }
    for (const tf::Edge* edge : waits) {
      Run* const other = run_of[edge->src()->id()];
      if (!run || other == run || !run->IsLike(other)) continue;
      for (tf::Node* const member : std::exchange(other->members, {})) add(member, run);
    }
    if (!run) {
      run = &runs.emplace_back(Run{node->assigned_device_name()});
      for (const tf::Edge* edge : waits) run->awaited.emplace(edge->src(), edge->src_output());
    }
    add(node, run);
  }
  return runs;
}

// The nodes that unpack the members' weights. A sequence has a copy of each, and needs no tensor
// for each part.
std::vector<tf::Node*> Unpacking(const std::vector<tf::Node*>& members) {
  const auto waits = [](const tf::Edge* edge) {
    return edge->IsControlEdge() && !edge->src()->IsSource();
  };
  std::vector<tf::Node*> found;
  for (const tf::Node* member : members) {
    for (const tf::Edge* edge : member->in_edges()) {
      tf::Node* const node = edge->src();
      if (node->type_string() == "ConvxlaUnpack" && absl::c_none_of(node->in_edges(), waits) &&
          !absl::c_linear_search(found, node))
        found.push_back(node);
    }
  }
  return found;
}

void Replace(tf::Graph& graph, const std::vector<tf::Node*>& unpacking,
             const std::vector<tf::Node*>& regions) {
  std::vector<tf::Node*> members = unpacking;
  members.insert(members.end(), regions.begin(), regions.end());
  std::map<const tf::Node*, int> positions;  // Of their first results.
  int results = 0;
  for (const tf::Node* member : members)
    positions[member] = std::exchange(results, results + member->num_outputs());
  const auto is_outside = [&](const tf::Node* node) { return !positions.count(node); };
  int input_count = 0;
  for (const tf::Node* member : members) {
    for (const tf::Edge* edge : member->in_edges())
      input_count += !edge->IsControlEdge() && is_outside(edge->src());
  }

  std::vector<tf::NodeBuilder::NodeOut> inputs;
  std::vector<tf::Node*> controls;
  std::vector<bool> known_sources;
  std::vector<std::string> nodes;
  std::vector<int> outputs;
  tf::DataTypeVector output_types;
  std::vector<std::pair<const tf::Edge*, int>> leaving;  // With the sequence's output.
  for (tf::Node* const member : members) {
    std::vector<bool> known;
    tf::TryGetNodeAttr(member->attrs(), kKnownSourcesAttribute, &known);
    known.resize(member->num_inputs());
    std::vector<const tf::Edge*> edges;
    Check(member->input_edges(&edges));
    tf::NodeDef node = member->def();
    node.clear_input();
    for (const tf::Edge* edge : edges) {
      const bool is_given = is_outside(edge->src());
      node.add_input(std::to_string(
          is_given ? inputs.size() : input_count + positions.at(edge->src()) + edge->src_output()));
      if (!is_given) continue;
      inputs.emplace_back(edge->src(), edge->src_output());
      known_sources.push_back(known[edge->dst_input()]);
    }
    nodes.push_back(node.SerializeAsString());
    for (const tf::Edge* edge : member->in_edges()) {
      if (edge->IsControlEdge() && is_outside(edge->src())) controls.push_back(edge->src());
    }
    if (absl::c_linear_search(unpacking, member)) continue;
    bool is_output = false;
    for (const tf::Edge* edge : member->out_edges()) {
      if (!is_outside(edge->dst())) continue;
      leaving.emplace_back(edge, outputs.size());
      is_output |= !edge->IsControlEdge();
    }
    if (!is_output) continue;
    outputs.push_back(input_count + positions.at(member));
    output_types.push_back(member->output_type(0));
  }

  tf::Node* const sequence =
      Checked(tf::NodeBuilder(graph.NewName("convxla_sequence"), "ConvxlaSequence")
                  .Input(inputs)
                  .Device(members[0]->requested_device())
                  .AssignedDevice(members[0]->assigned_device_name())
                  .Attr("Tout", output_types)
                  .Attr("nodes", nodes)
                  .Attr("outputs", outputs)
                  .Attr(kInModelAttribute, true)
                  .Attr(kTrainsAttribute, Trains(*regions[0]))
                  .Attr(kKnownSourcesAttribute, known_sources)
                  .Finalize(&graph));
  for (tf::Node* const control : controls) graph.AddControlEdge(control, sequence);
  for (const auto& [edge, output] : leaving) {
    if (edge->IsControlEdge()) {
      graph.AddControlEdge(sequence, edge->dst());
    } else {
      Check(graph.UpdateEdge(sequence, output, edge->dst(), edge->dst_input()));
    }
  }
  for (tf::Node* const region : regions) graph.RemoveNode(region);
  for (tf::Node* const node : unpacking) {
    if (absl::c_all_of(node->out_nodes(), [](const tf::Node* user) { return user->IsSink(); }))
      graph.RemoveNode(node);
  }
}

class SequencePass : public tf::GraphOptimizationPass {
 public:
  absl::Status Run(const tf::GraphOptimizationPassOptions& options) override {
    if (!options.graph) return absl::OkStatus();
    tf::Graph& graph = **options.graph;
    if (absl::c_none_of(graph.op_nodes(), [](const tf::Node* node) { return MayBeMember(*node); }))
      return absl::OkStatus();
    return AsStatus([&] {
      tf::FixupSourceAndSinkEdges(&graph);
      for (const auto& run : FindRuns(graph)) {
        const std::vector<tf::Node*> unpacking = Unpacking(run.members);
        if (unpacking.size() + run.members.size() > 1) Replace(graph, unpacking, run.members);
      }
      tf::FixupSourceAndSinkEdges(&graph);
    });
  }
};

// After the pass in filter_sources.cc, whose attributes it reads.
REGISTER_OPTIMIZATION(tf::OptimizationPassRegistry::POST_REWRITE_FOR_EXEC, 2, SequencePass);

}  // namespace
}  // namespace convxla
