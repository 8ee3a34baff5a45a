// Hands graphs to the rewriter in Python, at the two places where TensorFlow is about to run one:
// before placement, and where a jit_compile=True function becomes a kernel. Neither is on the way
// to a saved file.
#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "tensorflow/compiler/jit/xla_kernel_creator.h"
#include "tensorflow/core/common_runtime/function.h"
#include "tensorflow/core/common_runtime/graph_constructor.h"
#include "tensorflow/core/common_runtime/optimization_registry.h"

namespace convxla {
namespace {

namespace tf = ::tensorflow;

// Gets a GraphDef, and calls convxla_graph_reply(reply, ...) if it changed it. Functions that it
// changed have new names.
using Rewriter = void (*)(const char* graph, size_t size, void* reply);
std::atomic<Rewriter> rewriter{nullptr};

bool IsStockConvolution(absl::string_view op) {
  absl::ConsumePrefix(&op, "_MklNative");  // What an eager op is called when oneDNN is on.
  return absl::StartsWith(op, "Conv2D") || absl::StartsWith(op, "Conv3D") ||
         absl::StartsWith(op, "DepthwiseConv2d") || absl::StartsWith(op, "XlaConv");
}

bool HasConvolution(const tf::FunctionLibraryDefinition& library) {
  for (const std::string& name : library.ListFunctionNames()) {
    for (const tf::NodeDef& node : library.Find(name)->node_def()) {
      if (IsStockConvolution(node.op())) return true;
    }
  }
  return false;
}

// The rewritten graph, whose new functions are added to `library`.
std::optional<tf::GraphDef> Rewrite(tf::GraphDef graph,
                                    const tf::FunctionLibraryDefinition& reachable,
                                    tf::FunctionLibraryDefinition& library) {
  const Rewriter rewrite = rewriter;
  *graph.mutable_library() = reachable.ToProto();
  // Protocol buffers end at 2 GiB.
  if (!rewrite || graph.ByteSizeLong() > 2'000'000'000) return std::nullopt;
  const std::string request = graph.SerializeAsString();
  std::string reply;
  rewrite(request.data(), request.size(), &reply);
  if (reply.empty() || !graph.ParseFromString(reply)) return std::nullopt;
  for (const tf::FunctionDef& function : graph.library().function()) {
    if (!library.Contains(function.signature().name()) && !library.AddFunctionDef(function).ok())
      return std::nullopt;
  }
  return graph;
}

class GraphPass : public tf::GraphOptimizationPass {
 public:
  absl::Status Run(const tf::GraphOptimizationPassOptions& options) override {
    if (!rewriter || !options.graph || !options.flib_def) return absl::OkStatus();
    const tf::Graph& original = **options.graph;
    const tf::FunctionLibraryDefinition reachable =
        options.flib_def->ReachableDefinitions(original);
    bool found = HasConvolution(reachable);
    for (const tf::Node* node : original.op_nodes())
      found |= IsStockConvolution(node->type_string());
    if (!found) return absl::OkStatus();

    tf::GraphDef definition;
    original.ToGraphDef(&definition, /*include_flib_def=*/false);
    std::optional<tf::GraphDef> rewritten =
        Rewrite(std::move(definition), reachable, *options.flib_def);
    if (!rewritten) return absl::OkStatus();
    // Built on the function library, the graph would count its functions as ops and refuse them.
    auto graph = std::make_unique<tf::Graph>(tf::OpRegistry::Global());
    graph->SetConstructionContext(original.GetConstructionContextInternal());
    tf::GraphConstructorOptions construction;
    construction.allow_internal_ops = true;
    const absl::Status status =
        tf::ConvertGraphDefToGraph(construction, *std::move(rewritten), graph.get());
    if (status.ok()) {
      *options.graph = std::move(graph);
    } else {
      LOG(WARNING) << "tf_convxla: running the original graph, as the rewritten one is invalid: "
                   << status;
    }
    return absl::OkStatus();
  }
};

// The next phase inlines calls and lowers control flow.
REGISTER_OPTIMIZATION(tf::OptimizationPassRegistry::PRE_PLACEMENT, 9, GraphPass);

// XLA caches executables by function name, so under its new name a function is compiled again even
// if it already ran.
class RewritingKernelCreator : public tf::XlaKernelCreator {
 public:
  absl::Status CreateKernel(tf::FunctionLibraryRuntime* runtime,
                            const std::shared_ptr<const tf::NodeProperties>& call,
                            std::unique_ptr<tf::OpKernel>* kernel) const override {
    return XlaKernelCreator::CreateKernel(runtime, rewriter ? Redirect(*runtime, call) : call,
                                          kernel);
  }

 private:
  static std::shared_ptr<const tf::NodeProperties> Redirect(
      const tf::FunctionLibraryRuntime& runtime,
      const std::shared_ptr<const tf::NodeProperties>& call) {
    // The library has a lock of its own, and functions are added to it all the time.
    auto& library =
        const_cast<tf::FunctionLibraryDefinition&>(*runtime.GetFunctionLibraryDefinition());
    tf::GraphDef graph;
    *graph.add_node() = call->node_def;
    const tf::FunctionLibraryDefinition reachable = library.ReachableDefinitions(graph);
    if (!HasConvolution(reachable)) return call;
    graph.mutable_node(0)->set_device(runtime.device()->name());
    std::optional<tf::GraphDef> rewritten = Rewrite(std::move(graph), reachable, library);
    if (!rewritten) return call;
    rewritten->mutable_node(0)->set_device(call->node_def.device());
    std::shared_ptr<const tf::NodeProperties> redirected;
    return tf::NodeProperties::CreateFromNodeDef(rewritten->node(0), &library, &redirected).ok()
               ? redirected
               : call;
  }
};

}  // namespace

extern "C" void convxla_set_graph_rewriter(Rewriter function) {
  static std::once_flag once;
  if (function)
    std::call_once(once,
                   [] { tf::RegisterDefaultCustomKernelCreator(new RewritingKernelCreator); });
  rewriter = function;
}

extern "C" void convxla_graph_reply(void* reply, const char* graph, size_t size) {
  static_cast<std::string*>(reply)->assign(graph, size);
}

}  // namespace convxla
