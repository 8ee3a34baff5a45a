#include "ops/cpu/quota.h"

#include <algorithm>
#include <fstream>
#include <limits>

namespace convxla::cpu {
namespace {

constexpr double kUnlimited = std::numeric_limits<double>::infinity();

// Version 2 writes "max" for no limit, and version 1 writes -1.
double QuotaIn(const std::string& folder) {
  double quota = 0, period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : kUnlimited;
}

}  // namespace

double ReadCpuQuota(const std::string& root) {
  double least = kUnlimited;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    const bool is_version_2 = controllers.empty();
    if (!is_version_2 && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    const std::string mount = root + (is_version_2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    // Each ancestor's limit holds too. A container may see its own group only as the mount's top.
    for (size_t end = path.size(); end != std::string::npos; end = path.rfind('/')) {
      path.resize(end);
      least = std::min(least, QuotaIn(mount + path));
    }
  }
  return least;
}

}  // namespace convxla::cpu
