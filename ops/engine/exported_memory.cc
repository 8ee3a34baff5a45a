#include "ops/engine/exported_memory.h"

#include <algorithm>
#include <list>
#include <mutex>

namespace convxla {
namespace {

// The process's list of some type.
template <class Entry>
struct Registry {
  static Registry& Get() {
    static Registry* const registry = new Registry;
    return *registry;
  }

  // The entry stays until the result is destroyed.
  std::shared_ptr<void> Add(Entry entry) {
    const std::lock_guard<std::mutex> lock(mutex);
    const auto position = entries.insert(entries.end(), std::move(entry));
    return std::shared_ptr<void>(this, [this, position](void*) {
      const std::lock_guard<std::mutex> erasing(mutex);
      entries.erase(position);
    });
  }

  std::mutex mutex;
  std::list<Entry> entries;
};
using Keepers = Registry<std::function<void(ByteRange)>>;
using Exports = Registry<ByteRange>;

}  // namespace

std::shared_ptr<void> RegisterKeeper(std::function<void(ByteRange)> forget) {
  return Keepers::Get().Add(std::move(forget));
}

void ForgetWeights(ByteRange memory) {
  Keepers& keepers = Keepers::Get();
  const std::lock_guard<std::mutex> lock(keepers.mutex);
  for (const auto& forget : keepers.entries) forget(memory);
}

std::shared_ptr<void> BeginExport(ByteRange memory) {
  // In this order, so that nothing is kept again in between.
  std::shared_ptr<void> entry = Exports::Get().Add(memory);
  ForgetWeights(memory);
  return entry;
}

bool IsExported(ByteRange memory) {
  Exports& exports = Exports::Get();
  const std::lock_guard<std::mutex> lock(exports.mutex);
  return std::any_of(exports.entries.begin(), exports.entries.end(),
                     [&](ByteRange other) { return other.Overlaps(memory); });
}

}  // namespace convxla
