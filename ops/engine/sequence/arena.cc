#include "ops/engine/sequence/arena.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "ops/core/arithmetic.h"
#include "ops/cpu/cpu_device.h"
#include "ops/engine/engine.h"

namespace convxla {
namespace {

constexpr int64_t kMostSpareBytes = 256 << 20;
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

Arena::Block Arena::ExchangeSpare(Block block) {
  static std::mutex mutex;
  static Block* const spare = new Block;
  const std::lock_guard<std::mutex> lock(mutex);
  return std::exchange(*spare, std::move(block));
}

Arena::Arena(int64_t bytes, Device& device) : block_(ExchangeSpare({})) {
  if (block_.bytes >= bytes) return;
  block_ = {};
  block_ = {cpu::AllocateOrThrow(device, bytes), bytes};
}

Arena::~Arena() {
  if (block_.memory && block_.bytes <= std::min(kMostSpareBytes, KeptBytesLimit()))
    ExchangeSpare(std::move(block_));
}

void Arena::FreeSpare() { ExchangeSpare({}); }

}  // namespace convxla
