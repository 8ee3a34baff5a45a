#ifndef OPS_ENGINE_SETTINGS_H_
#define OPS_ENGINE_SETTINGS_H_

#include <functional>
#include <memory>

#include "ops/autotune/denylist.h"

namespace convxla {

// The defaults come from the environment.
struct Settings {
  Settings();

  int level;
  int64_t cpu_workspace_limit;
  int64_t gpu_workspace_limit;
  int64_t kept_filter_limit = 256 << 20;
  bool allow_transforms = true;
  bool strict = false;
  bool deterministic;
  bool tensor_cores;  // Whether a caller may have TF32.
  bool log;
  Denylist denylist;
};

// A snapshot, which later changes leave as it is.
std::shared_ptr<const Settings> CurrentSettings();
void UpdateSettings(const std::function<void(Settings&)>& update);

// Rises whenever what a new call would choose may have changed. Plans are kept while it stands.
uint64_t Epoch();
void AdvanceEpoch();

}  // namespace convxla

#endif  // OPS_ENGINE_SETTINGS_H_
