// The memory of the tensors that pass between a sequence's members.
#ifndef OPS_ENGINE_SEQUENCE_ARENA_H_
#define OPS_ENGINE_SEQUENCE_ARENA_H_

#include <vector>

#include "ops/core/device.h"

namespace convxla {

struct Lifetime {
  int64_t bytes;
  size_t first, last;  // The members that write it, and that read it last.
  int64_t offset = 0;
};

// Gives them offsets at which no two that are alive at once overlap. Returns the bytes in all.
int64_t Place(std::vector<Lifetime>& tensors);

// Fresh memory has to be faulted in and zeroed, which for a light network takes as long as several
// layers. So the process keeps one arena between calls, if it is not too large.
class Arena {
 public:
  Arena(int64_t bytes, Device& device);  // Throws if there is no memory.
  Arena(const Arena&) = delete;
  ~Arena();

  char* data() const { return static_cast<char*>(block_.memory.get()); }
  static void FreeSpare();

 private:
  struct Block {
    Memory memory;
    int64_t bytes = 0;
  };
  static Block ExchangeSpare(Block block);

  Block block_;
};

}  // namespace convxla

#endif  // OPS_ENGINE_SEQUENCE_ARENA_H_
