// What is kept of weights stays right because their framework writes no buffer that we refer to.
// Another library that was given the memory, as through DLPack, may write it at any time. So an
// export ends all that was kept of that memory, and nothing of it is kept while the export lasts.
#ifndef OPS_ENGINE_EXPORTED_MEMORY_H_
#define OPS_ENGINE_EXPORTED_MEMORY_H_

#include <cstdint>
#include <functional>
#include <memory>

namespace convxla {

struct ByteRange {
  ByteRange() = default;
  ByteRange(const void* data, uintptr_t bytes)
      : begin(reinterpret_cast<uintptr_t>(data)), end(begin + bytes) {}
  static ByteRange All() { return {nullptr, UINTPTR_MAX}; }

  bool Overlaps(ByteRange other) const { return begin < other.end && other.begin < end; }

  uintptr_t begin = 0, end = 0;
};

// Whatever keeps something of weights registers `forget`, which is to drop all that it has from a
// range of memory. It stays registered until the result is destroyed.
std::shared_ptr<void> RegisterKeeper(std::function<void(ByteRange)> forget);
// Calls them all.
void ForgetWeights(ByteRange memory);

// The export lasts until the result is destroyed, which any thread may do under any lock.
std::shared_ptr<void> BeginExport(ByteRange memory);
bool IsExported(ByteRange memory);

}  // namespace convxla

#endif  // OPS_ENGINE_EXPORTED_MEMORY_H_
