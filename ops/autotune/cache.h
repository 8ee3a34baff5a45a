#ifndef OPS_AUTOTUNE_CACHE_H_
#define OPS_AUTOTUNE_CACHE_H_

#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "ops/autotune/record.h"
#include "ops/core/device.h"

namespace convxla {

// The records, by device, context and problem. When full, it forgets the least recently used. Its
// lock is held only for a look-up, never during tuning.
class Cache {
 public:
  static constexpr size_t kCapacity = 4096;
  using Entry = std::shared_ptr<const Record>;

  Entry Find(const DeviceDescription& device, const std::string& context, const Problem& problem);
  // The closest timed record that differs only in batch, image size and padding, and is close
  // enough for its choice to carry over.
  Entry FindNearby(const DeviceDescription& device, const std::string& context,
                   const Problem& problem);
  void Insert(Entry record);
  // Oldest first.
  std::vector<Entry> Records() const;
  size_t size() const;
  void Clear();

 private:
  struct Node {
    Entry record;
    uint64_t serial;
  };
  using Position = std::list<Node>::iterator;
  Entry Touch(Position position);
  void Erase(Position position);

  mutable std::mutex mutex_;
  std::list<Node> by_use_;  // Most recent first.
  std::unordered_map<std::string, Position> exact_;
  std::unordered_multimap<std::string, Position> families_;
  uint64_t serial_ = 0;
};

}  // namespace convxla

#endif  // OPS_AUTOTUNE_CACHE_H_
