// The memory of the tensors that pass between a sequence's members.
#ifndef OPS_ENGINE_SEQUENCE_ARENA_H_
#define OPS_ENGINE_SEQUENCE_ARENA_H_

#include <memory>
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
// layers. So a call borrows its arena from those that earlier calls have left, without a lock.
class Arena {
 public:
  Arena(int64_t bytes, Device& device);  // Throws if there is no memory.
  Arena(const Arena&) = delete;
  ~Arena();

  char* data() const { return static_cast<char*>(block_->memory.get()); }

  // Of the arenas that no call is using.
  static int64_t SpareBytes();
  static void FreeSpares();

 private:
  struct Block {
    Memory memory;
    int64_t bytes;
  };
  class Spares;

  std::unique_ptr<Block> block_;
};

}  // namespace convxla

#endif  // OPS_ENGINE_SEQUENCE_ARENA_H_
