// cuDNN's engine configurations: their names, which to try, and their execution plans.
#ifndef OPS_GPU_CUDA_CUDNN_ENGINES_H_
#define OPS_GPU_CUDA_CUDNN_ENGINES_H_

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "ops/core/device.h"
#include "ops/gpu/cuda/cudnn_descriptor.h"

namespace convxla::gpu::cuda {

// An engine with its knobs, and the form of the problem that it is given. The name spells out all
// of it, as in cudnn_nhwc_e34_k2v1_k14v3_tc, so a tuning file can bring it back.
struct EngineChoice {
  Layout layout = Layout::kChannelsLast;
  bool unfused = false, symmetric = false;
  int64_t engine = 0;
  std::map<int64_t, int64_t> knobs;
  // From the engine's numerical notes.
  bool tensor_cores = false, nondeterministic = false, transform = false;

  static std::optional<EngineChoice> FromName(const std::string& name);
  Algorithm::Traits traits() const;
};

struct ExecutionPlan {
  std::string refusal;
  std::optional<Descriptor> descriptor;
  int64_t workspace_bytes = 0;
};

// For one GPU, real or described. Any thread may call it.
class CudnnEngines {
 public:
  // `mutex` guards the handle.
  CudnnEngines(DeviceDescription device, cudnnHandle_t handle, std::mutex& mutex)
      : device_(std::move(device)), handle_(handle), mutex_(mutex) {}
  // With a CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR and no GPU, plans can be made but not run.
  CudnnEngines(DeviceDescription device, Descriptor properties, std::mutex& mutex)
      : device_(std::move(device)), properties_(std::move(properties)), mutex_(mutex) {}

  // The most promising first: the preferred layout, and cuDNN's own order within each form.
  std::vector<EngineChoice> Choices(const Problem& problem, const Resources& resources);
  // `inner` is the problem as Lower() gives it for the choice. Plans are kept, up to a limit.
  std::shared_ptr<const ExecutionPlan> PlanFor(const Problem& inner, const EngineChoice& choice) {
    return PlanFor(inner, choice, choice.traits().name);
  }
  std::shared_ptr<const ExecutionPlan> PlanFor(const Problem& inner, const EngineChoice& choice,
                                               const std::string& name);

 private:
  std::vector<EngineChoice> Suggestions(const Problem& inner, EngineChoice form,
                                        cudnnBackendHeurMode_t mode);
  void AddChoices(const Problem& problem, const Resources& resources, EngineChoice form,
                  size_t count, std::vector<EngineChoice>& choices);
  ExecutionPlan Build(const Problem& inner, const EngineChoice& choice) const;

  DeviceDescription device_;
  cudnnHandle_t handle_ = nullptr;
  std::optional<Descriptor> properties_;
  std::mutex& mutex_;
  std::mutex plans_mutex_;
  // A look-up moves a plan to `recent_`. When that is full it replaces `older_`.
  std::map<std::string, std::shared_ptr<const ExecutionPlan>> recent_, older_;
};

// Why the choice may not be used with these resources, whatever its plan; or "".
std::string ChoiceRefusal(const Problem& inner, const Resources& resources,
                          const EngineChoice& choice);

bool HasAsymmetricPadding(const Problem& problem);

}  // namespace convxla::gpu::cuda

#endif  // OPS_GPU_CUDA_CUDNN_ENGINES_H_
