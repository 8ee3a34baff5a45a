#include "ops/autotune/denylist.h"

#include <algorithm>

#include "ops/core/json.h"
#include "ops/core/problem_text.h"

namespace convxla {

void Denylist::Add(const Problem& problem, std::string device, std::string versions,
                   std::string algorithm) {
  by_problem_[ToString(problem)].push_back(
      {std::move(device), std::move(versions), std::move(algorithm)});
}

bool Denylist::Denies(const Problem& problem, const DeviceDescription& device,
                      const std::string& algorithm) const {
  if (by_problem_.empty()) return false;
  const auto found = by_problem_.find(ToString(problem));
  if (found == by_problem_.end()) return false;
  return std::any_of(found->second.begin(), found->second.end(), [&](const Entry& entry) {
    return entry.algorithm == algorithm && (entry.device.empty() || entry.device == device.name) &&
           (entry.versions.empty() || entry.versions == device.versions);
  });
}

std::string Denylist::Line(const Problem& problem, const DeviceDescription& device,
                           const std::string& algorithm) {
  return json::Object({{"problem", json::String(ToString(problem))},
                       {"device", json::String(device.name)},
                       {"versions", json::String(device.versions)},
                       {"algorithms", "[" + json::String(algorithm) + "]"}});
}

}  // namespace convxla
