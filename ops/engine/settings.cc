#include "ops/engine/settings.h"

#include <atomic>
#include <charconv>
#include <cstring>
#include <mutex>

#include "ops/autotune/report.h"
#include "ops/core/environment.h"
#include "ops/core/error.h"

namespace convxla {
namespace {

int64_t GpuLimitFromEnvironment() {
  constexpr char kName[] = "TF_CUDNN_WORKSPACE_LIMIT_IN_MB";
  uint32_t megabytes = 4096;
  if (const char* text = std::getenv(kName); text && *text) {
    uint32_t given;
    const char* end = text + std::strlen(text);
    const auto parsed = std::from_chars(text, end, given);
    if (parsed.ec == std::errc() && parsed.ptr == end) {
      megabytes = given;
    } else {
      Log(Concat("ignoring ", kName, "='", text, "', which is not a whole number of megabytes"));
    }
  }
  return int64_t{megabytes} << 20;
}

std::shared_ptr<const Settings>& Current() {
  static auto* const settings = new std::shared_ptr<const Settings>(new Settings);
  return *settings;
}

std::atomic<uint64_t> epoch{0};

}  // namespace

Settings::Settings()
    : level(EnvironmentFlag("TF_CUDNN_USE_AUTOTUNE", true) ? 4 : 0),
      cpu_workspace_limit(256 << 20),
      gpu_workspace_limit(GpuLimitFromEnvironment()),
      deterministic(EnvironmentFlag("TF_DETERMINISTIC_OPS", false) ||
                    EnvironmentFlag("TF_CUDNN_DETERMINISTIC", false)),
      tensor_cores(EnvironmentFlag("NVIDIA_TF32_OVERRIDE", true)),
      log(EnvironmentFlag("TF_CONVXLA_LOG", false)) {}

std::shared_ptr<const Settings> CurrentSettings() {
  // An atomic load of a shared pointer takes a lock, so each thread has a copy for the epoch.
  thread_local std::shared_ptr<const Settings> copy;
  thread_local uint64_t copied_in;
  if (const uint64_t now = epoch; !copy || now != copied_in) {
    copy = std::atomic_load(&Current());
    copied_in = now;
  }
  return copy;
}

void UpdateSettings(const std::function<void(Settings&)>& update) {
  static std::mutex mutex;
  const std::lock_guard<std::mutex> lock(mutex);
  auto changed = std::make_shared<Settings>(*std::atomic_load(&Current()));
  update(*changed);
  std::atomic_store(&Current(), std::shared_ptr<const Settings>(std::move(changed)));
  AdvanceEpoch();
}

uint64_t Epoch() { return epoch; }
void AdvanceEpoch() { ++epoch; }

}  // namespace convxla
