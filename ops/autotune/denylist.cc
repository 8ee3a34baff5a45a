#include "ops/autotune/denylist.h"

#include "ops/core/json.h"
#include "ops/core/problem_text.h"

namespace convxla {

void Denylist::Add(const Problem& problem, std::string device, std::string versions,
                   std::string algorithm) {
  by_problem_[ToString(problem)].push_back(
      {std::move(device), std::move(versions), std::move(algorithm)});
}

std::set<std::string> Denylist::Denied(const Problem& problem,
                                       const DeviceDescription& device) const {
  std::set<std::string> names;
  const auto found = by_problem_.empty() ? by_problem_.end() : by_problem_.find(ToString(problem));
  if (found == by_problem_.end()) return names;
  for (const Entry& entry : found->second) {
    if ((entry.device.empty() || entry.device == device.name) &&
        (entry.versions.empty() || entry.versions == device.versions))
      names.insert(entry.algorithm);
  }
  return names;
}

std::string Denylist::Line(const Problem& problem, const DeviceDescription& device,
                           const std::string& algorithm) {
  return json::Object({{"problem", json::String(ToString(problem))},
                       {"device", json::String(device.name)},
                       {"versions", json::String(device.versions)},
                       {"algorithms", "[" + json::String(algorithm) + "]"}});
}

}  // namespace convxla
