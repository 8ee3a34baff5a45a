#include "ops/bindings/tensorflow/kernel_state.h"

#include <map>
#include <mutex>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "ops/bindings/attributes.h"
#include "tensorflow/core/common_runtime/executor.h"
#include "tensorflow/core/common_runtime/optimization_registry.h"

namespace convxla {
namespace {

// The name of the function whose instance has the node.
constexpr char kFunctionAttribute[] = "_convxla_state_of";

// The kernels that hold state, by their functions.
struct Kernels {
  struct Entry {
    std::string node;
    const tf::Device* device;
    std::weak_ptr<tf::OpKernel> kernel;
    std::shared_ptr<tf::OpKernel> held;  // Until the next instance takes it.
  };

  static Kernels& Get() {
    static Kernels* const kernels = new Kernels;
    return *kernels;
  }

  // Drops the entries of kernels that are gone.
  void Tidy(const std::string& function) {
    for (auto [entry, end] = entries.equal_range(function); entry != end;)
      entry = entry->second.kernel.expired() ? entries.erase(entry) : std::next(entry);
  }

  template <class Condition>
  void LetGo(Condition is_for_function) {
    for (auto entry = entries.begin(); entry != entries.end();) {
      if (is_for_function(entry->first)) entry->second.held.reset();
      entry = entry->second.kernel.expired() ? entries.erase(entry) : std::next(entry);
    }
  }

  std::mutex mutex;
  std::multimap<std::string, Entry> entries;
};

// An executor deletes its kernels, so it is given this in place of one that is to outlast it.
class StandInKernel : public tf::OpKernel {
 public:
  StandInKernel(tf::OpKernelConstruction* context, std::shared_ptr<tf::OpKernel> kernel)
      : OpKernel(context), kernel_(std::move(kernel)) {}
  ~StandInKernel() override {
    kernel_.reset();
    Kernels& kernels = Kernels::Get();
    const std::lock_guard<std::mutex> lock(kernels.mutex);
    kernels.Tidy(def().attr().at(kFunctionAttribute).s());
  }

  void Compute(tf::OpKernelContext* context) override { kernel_->Compute(context); }
  bool IsExpensive() override { return kernel_->IsExpensive(); }

 private:
  std::shared_ptr<tf::OpKernel> kernel_;
};

// It does nothing, but lies in the eager kernel cache. tf.random.set_seed() restarts random ops by
// clearing that, and so must restart those that are being held too.
class CacheWitnessKernel : public tf::OpKernel {
 public:
  using OpKernel::OpKernel;
  ~CacheWitnessKernel() override {
    Kernels& kernels = Kernels::Get();
    const std::lock_guard<std::mutex> lock(kernels.mutex);
    kernels.LetGo([](const std::string&) { return true; });
  }

  void Compute(tf::OpKernelContext*) override {}
};
REGISTER_KERNEL_BUILDER(Name("ConvxlaCacheWitness").Device(tf::DEVICE_CPU), CacheWitnessKernel);

// It is always on, as a function may run before the first enable().
class KernelStatePass : public tf::GraphOptimizationPass {
 public:
  absl::Status Run(const tf::GraphOptimizationPassOptions& options) override {
    if (!options.graph || !options.is_function_graph || !options.function_def)
      return absl::OkStatus();
    // An eager op runs as a function too, with an instance for each seed. It is never switched.
    const std::string& function = options.function_def->signature().name();
    if (absl::StartsWith(function, "__wrapped__")) return absl::OkStatus();
    for (tf::Node* node : (*options.graph)->op_nodes()) {
      if (node->op_def().is_stateful() && HasStateInKernel(node->def()))
        node->AddAttr(kFunctionAttribute, function);
    }
    return absl::OkStatus();
  }
};
REGISTER_OPTIMIZATION(tf::OptimizationPassRegistry::POST_REWRITE_FOR_EXEC, 1, KernelStatePass);

}  // namespace

bool HasStateInKernel(const tf::NodeDef& node) {
  const auto number = [&](const char* name) {
    const auto found = node.attr().find(name);
    return found == node.attr().end() ? 0 : found->second.i();
  };
  // A seeded random op, a Print that counts its calls, and a table that may be its kernel's own.
  return number("seed") != 0 || number("seed2") != 0 || number("first_n") > 0 ||
         node.attr().contains("use_node_name_sharing");
}

bool NeedsLastingKernel(const tf::NodeDef& node) {
  return node.attr().contains(kFunctionAttribute);
}

std::unique_ptr<tf::OpKernel> MakeLastingKernel(
    tf::FunctionLibraryRuntime& runtime, const std::shared_ptr<const tf::NodeProperties>& node) {
  tf::Device* const device = runtime.device();
  const std::string& function = node->node_def.attr().at(kFunctionAttribute).s();
  const std::string& name = node->node_def.name();
  Kernels& kernels = Kernels::Get();
  std::shared_ptr<tf::OpKernel> kernel;
  std::unique_lock<std::mutex> lock(kernels.mutex);
  for (auto [entry, end] = kernels.entries.equal_range(function); entry != end && !kernel;
       ++entry) {
    if (entry->second.node == name && entry->second.device == device)
      kernel = std::move(entry->second.held);
  }
  lock.unlock();
  if (!kernel) {
    tf::OpKernel* made = nullptr;
    Check(tf::CreateNonCachedKernel(device, &runtime, node, runtime.graph_def_version(), &made));
    if (made->AsAsync()) return std::unique_ptr<tf::OpKernel>(made);
    kernel.reset(made);
    lock.lock();
    kernels.entries.insert({function, {name, device, kernel, nullptr}});
    lock.unlock();
  }
  absl::Status status;
  tf::OpKernelConstruction construction(
      tf::DeviceType(device->device_type()), device, device->GetAllocator({}), &runtime,
      device->resource_manager(), node, kernel->input_memory_types(), kernel->output_memory_types(),
      runtime.graph_def_version(), &status);
  auto stand_in = std::make_unique<StandInKernel>(&construction, kernel);
  Check(status);
  return stand_in;
}

bool HasLastingKernels(const std::string& function) {
  Kernels& kernels = Kernels::Get();
  const std::lock_guard<std::mutex> lock(kernels.mutex);
  return kernels.entries.count(function) > 0;
}

void HoldLastingKernels(const std::set<std::string>& functions,
                        const tf::FunctionLibraryDefinition& library,
                        const std::vector<tf::Device*>& devices) {
  Kernels& kernels = Kernels::Get();
  const std::lock_guard<std::mutex> lock(kernels.mutex);
  kernels.LetGo([&](const std::string& function) { return !library.Contains(function); });
  for (auto& [function, entry] : kernels.entries) {
    if (functions.count(function) && absl::c_linear_search(devices, entry.device))
      entry.held = entry.kernel.lock();
  }
}

}  // namespace convxla
