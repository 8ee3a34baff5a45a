#ifndef OPS_AUTOTUNE_CACHE_H_
#define OPS_AUTOTUNE_CACHE_H_

#include <atomic>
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
  struct Stored : Record {
    explicit Stored(Record record) : Record(std::move(record)) {}
    // Whoever holds on to an entry sets this on using it, in place of a look-up.
    mutable std::atomic<bool> used{false};
  };
  using Entry = std::shared_ptr<const Stored>;

  Entry Find(const DeviceDescription& device, const std::string& context, const Problem& problem);
  // The closest timed record that differs only in batch, image size and padding, and is close
  // enough for its choice to carry over.
  Entry FindNearby(const DeviceDescription& device, const std::string& context,
                   const Problem& problem);
  // Whether there is such a record, at any distance.
  bool HasRelative(const DeviceDescription& device, const std::string& context,
                   const Problem& problem) const;
  Entry Insert(Record record);
  // Oldest first.
  std::vector<Entry> Records() const;
  size_t size() const;
  bool has_loaded() const { return has_loaded_; }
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
  std::atomic<bool> has_loaded_{false};
};

}  // namespace convxla

#endif  // OPS_AUTOTUNE_CACHE_H_
