#ifndef OPS_AUTOTUNE_DENYLIST_H_
#define OPS_AUTOTUNE_DENYLIST_H_

#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "ops/core/device.h"

namespace convxla {

// Algorithms that must not be chosen. The file is read by tf_convxla/_denylist.py.
class Denylist {
 public:
  // An empty device or versions matches any.
  void Add(const Problem& problem, std::string device, std::string versions, std::string algorithm);
  std::set<std::string> Denied(const Problem& problem, const DeviceDescription& device) const;

  // The line of the file that would deny this.
  static std::string Line(const Problem& problem, const DeviceDescription& device,
                          const std::string& algorithm);
  bool empty() const { return by_problem_.empty(); }

 private:
  struct Entry {
    std::string device, versions, algorithm;
  };
  std::unordered_map<std::string, std::vector<Entry>> by_problem_;
};

}  // namespace convxla

#endif  // OPS_AUTOTUNE_DENYLIST_H_
