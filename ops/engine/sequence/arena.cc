#include "ops/engine/sequence/arena.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "ops/core/arithmetic.h"
#include "ops/cpu/cpu_device.h"
#include "ops/engine/engine.h"

namespace convxla {
namespace {

constexpr int64_t kMostSpareBytes = 256 << 20;
constexpr int kMostSpares = 64;
// Tensors' sizes are often multiples of a page. Without a gap, a layer's loads and stores would
// then meet in the same sets of the caches.
constexpr int64_t kGap = 17 * 64;

}  // namespace

int64_t Place(std::vector<Lifetime>& tensors) {
  const auto end_of = [](const Lifetime* tensor) {
    return tensor->offset + RoundUp(tensor->bytes, 64) + kGap;
  };
  std::vector<Lifetime*> by_size, by_offset;
  for (Lifetime& tensor : tensors) by_size.push_back(&tensor);
  std::stable_sort(by_size.begin(), by_size.end(),
                   [](const Lifetime* a, const Lifetime* b) { return a->bytes > b->bytes; });
  int64_t total = 0;
  for (Lifetime* const tensor : by_size) {
    tensor->offset = 0;
    for (const Lifetime* const other : by_offset) {
      if (other->last < tensor->first || other->first > tensor->last) continue;
      if (other->offset >= end_of(tensor)) break;
      tensor->offset = std::max(tensor->offset, end_of(other));
    }
    const auto is_later = [&](const Lifetime* other) { return other->offset > tensor->offset; };
    by_offset.insert(std::find_if(by_offset.begin(), by_offset.end(), is_later), tensor);
    // No machine has that much, and the sums cannot overflow.
    constexpr int64_t kTooMany = int64_t{1} << 52;
    if (tensor->bytes > kTooMany || end_of(tensor) > kTooMany) return kTooMany;
    total = std::max(total, end_of(tensor));
  }
  return total;
}

// Both ends of a call search from the first slot, so a lone caller keeps to one arena.
class Arena::Spares {
 public:
  static Spares& Get() {
    static Spares spares;
    return spares;
  }

  // Null if there is none.
  std::unique_ptr<Block> Take() {
    for (std::atomic<Block*>& slot : slots_) {
      if (!slot.load(std::memory_order_relaxed)) continue;
      std::unique_ptr<Block> block(slot.exchange(nullptr));
      if (!block) continue;
      bytes_ -= block->bytes;
      return block;
    }
    return nullptr;
  }

  // Frees the block if there is no room for it.
  void Put(std::unique_ptr<Block> block, int64_t limit) {
    if ((bytes_ += block->bytes) <= limit) {
      for (std::atomic<Block*>& slot : slots_) {
        Block* vacant = nullptr;
        if (slot.compare_exchange_strong(vacant, block.get())) return void(block.release());
      }
    }
    bytes_ -= block->bytes;
  }

  int64_t bytes() const { return bytes_; }

 private:
  std::atomic<Block*> slots_[kMostSpares] = {};
  std::atomic<int64_t> bytes_{0};
};

Arena::Arena(int64_t bytes, Device& device) : block_(Spares::Get().Take()) {
  if (block_ && block_->bytes >= bytes) return;
  block_.reset();
  block_.reset(new Block{cpu::AllocateOrThrow(device, bytes), bytes});
}

Arena::~Arena() {
  Spares::Get().Put(std::move(block_), std::min(kMostSpareBytes, KeptBytesLimit()));
}

int64_t Arena::SpareBytes() { return Spares::Get().bytes(); }

void Arena::FreeSpares() {
  for (int i = 0; i < kMostSpares; ++i) Spares::Get().Take();
}

}  // namespace convxla
