#include "ops/bindings/tensorflow/eager_functions.h"

#include <set>

#include "absl/algorithm/container.h"
#include "ops/bindings/attributes.h"
#include "ops/bindings/tensorflow/kernel_state.h"
#include "tensorflow/core/common_runtime/eager/context.h"

namespace convxla {
namespace {

// TensorFlow can clear its kernel cache only as a whole, which restarts every seeded random op. The
// cache is private, and only an explicit instantiation may name a private member.
using KernelCache = std::unordered_map<tf::Fprint128, tf::core::RefCountPtr<tf::KernelAndDevice>,
                                       tf::Fprint128Hasher>;
std::pair<tf::mutex&, KernelCache&> CacheOf(tf::EagerContext& context);
template <auto kMutex, auto kCache>
struct CacheAccess {
  friend std::pair<tf::mutex&, KernelCache&> CacheOf(tf::EagerContext& context) {
    return {context.*kMutex, context.*kCache};
  }
};
template struct CacheAccess<&tf::EagerContext::cache_mu_, &tf::EagerContext::kernel_cache_>;

const std::vector<std::string>& kFunctionsBeforeUs = *new std::vector<std::string>(
    tf::GetCEagerContext() ? tf::GetCEagerContext()->ListFunctionNames()
                           : std::vector<std::string>());

bool MustCompile(const tf::FunctionDef& function) {
  const auto found = function.attr().find("_XlaMustCompile");
  return found != function.attr().end() && found->second.b();
}

bool WouldLoseState(const tf::FunctionLibraryDefinition& library, const tf::FunctionDef& function) {
  const std::string& name = function.signature().name();
  return absl::c_linear_search(kFunctionsBeforeUs, name) && !MustCompile(function) &&
         !HasLastingKernels(name) && Reaches(library, function, HasStateInKernel);
}

}  // namespace

bool Reaches(const tf::FunctionLibraryDefinition& library, const tf::FunctionDef& function,
             const NodeTest& test) {
  if (absl::c_any_of(function.node_def(), test)) return true;
  const tf::FunctionLibraryDefinition reachable = library.ReachableDefinitions(function);
  return absl::c_any_of(reachable.ListFunctionNames(), [&](const std::string& name) {
    return absl::c_any_of(reachable.Find(name)->node_def(), test);
  });
}

std::vector<std::string> ForgetInstances(const NodeTest& test) {
  tf::EagerContext* const context = tf::GetCEagerContext();
  if (!context) return {};
  // A call that is still to run would keep its instance alive. Its error stays for its own caller.
  context->Executor().WaitForAllPendingNodes().IgnoreError();
  const tf::FunctionLibraryDefinition& library = *context->FuncLibDef();
  // Declared first, so that they are destroyed once the lock is free.
  std::vector<tf::core::RefCountPtr<tf::KernelAndDevice>> forgotten;
  std::set<std::string> functions;
  std::vector<std::string> spared;
  auto [mutex, cache] = CacheOf(*context);
  const tf::mutex_lock lock(mutex);  // No function is removed meanwhile either.
  for (auto entry = cache.begin(); entry != cache.end();) {
    const std::string& name = entry->second->name();
    const tf::FunctionDef* const function = library.Find(name);
    const bool is_concerned = function && Reaches(library, *function, test);
    if (!is_concerned || WouldLoseState(library, *function)) {
      if (is_concerned) spared.push_back(name);
      ++entry;
      continue;
    }
    functions.insert(name);
    for (std::string& callee : library.ReachableDefinitions(*function).ListFunctionNames())
      functions.insert(std::move(callee));
    forgotten.push_back(std::move(entry->second));
    entry = cache.erase(entry);
  }
  HoldLastingKernels(functions, library, context->local_device_mgr()->ListDevices());
  return spared;
}

void RemoveWithOriginal(tf::FunctionLibraryDefinition& library, const std::string& original,
                        const std::string& copy) {
  tf::EagerContext* const context = tf::GetCEagerContext();
  if (!context || &library != context->FuncLibDef()) return;
  Check(context->AddRemoveFunctionNotifier(
      original, [&library, copy] { library.RemoveFunction(copy).IgnoreError(); }));
}

// Whether a function of the eager context has state in its kernels.
extern "C" int convxla_has_state_in_kernels(const char* name) {
  const tf::FunctionLibraryDefinition& library = *tf::GetCEagerContext()->FuncLibDef();
  const tf::FunctionDef* const function = library.Find(name);
  return function && Reaches(library, *function, HasStateInKernel);
}

}  // namespace convxla
