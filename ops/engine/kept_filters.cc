#include "ops/engine/kept_filters.h"

#include <exception>

#include "ops/engine/settings.h"

namespace convxla {

Memory KeptFilter::prepared() const {
  const std::lock_guard<std::mutex> lock(mutex_);
  return prepared_;
}

KeptFilters& KeptFilters::Get() {
  static KeptFilters* const filters = new KeptFilters;
  return *filters;
}

KeptFilter::Reference KeptFilters::Refer(const FilterBuffer& buffer) {
  std::weak_ptr<const FilterBuffer>& known = references_[buffer.handle];
  if (KeptFilter::Reference reference = known.lock()) return reference;
  const KeptFilter::Reference reference(new FilterBuffer(buffer), [](const FilterBuffer* held) {
    held->release(held->handle);
    delete held;
  });
  buffer.retain(buffer.handle);
  known = reference;
  return reference;
}

std::shared_ptr<KeptFilter> KeptFilters::Keep(const void* filter, const FilterBuffer& buffer,
                                              const std::string& format, int64_t bytes,
                                              const std::function<Memory()>& prepare) {
  const std::pair key(filter, format);
  const auto existing = [&] {
    const auto found = filters_.find(key);
    return found == filters_.end() ? nullptr : found->second.lock();
  };
  const auto fits = [&] { return bytes <= CurrentSettings()->kept_filter_limit - bytes_; };
  std::unique_lock<std::mutex> lock(mutex_);
  Empty();
  if (auto kept = existing()) return kept;
  if (!fits() || IsExported(buffer.memory)) return nullptr;

  const auto ticket = preparing_.emplace(preparing_.end(), buffer.memory, false);
  lock.unlock();
  Memory memory;
  std::exception_ptr failure;
  try {
    memory = prepare();
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  const bool was_forgotten = ticket->second;
  preparing_.erase(ticket);
  if (failure) std::rethrow_exception(failure);
  if (auto kept = existing()) return kept;
  if (!memory || !fits() || was_forgotten) return nullptr;

  auto kept = std::make_shared<KeptFilter>(format);
  ++count_;
  bytes_ += bytes;
  kept->prepared_ = Memory(memory.get(), [this, bytes, owned = memory](void*) {
    --count_;
    bytes_ -= bytes;
  });
  kept->reference_ = Refer(buffer);
  filters_[key] = kept;
  return kept;
}

void KeptFilters::Empty(ByteRange memory) {
  for (auto entry = filters_.begin(); entry != filters_.end();) {
    if (const auto kept = entry->second.lock()) {
      const FilterBuffer& buffer = *kept->reference_;
      if (!buffer.memory.Overlaps(memory) && !buffer.has_one_reference(buffer.handle)) {
        ++entry;
        continue;
      }
      // In this order, as the address may be reused once the reference is gone.
      const std::lock_guard<std::mutex> lock(kept->mutex_);
      kept->prepared_.reset();
      kept->reference_.reset();
    }
    entry = filters_.erase(entry);
  }
  for (auto entry = references_.begin(); entry != references_.end();)
    entry = entry->second.expired() ? references_.erase(entry) : std::next(entry);
}

void KeptFilters::Sweep() {
  const std::lock_guard<std::mutex> lock(mutex_);
  Empty();
}

void KeptFilters::SweepUnlessBusy() {
  if (count_ == 0) return;
  const std::unique_lock<std::mutex> lock(mutex_, std::try_to_lock);
  if (lock) Empty();
}

void KeptFilters::Forget(ByteRange memory) {
  const std::lock_guard<std::mutex> lock(mutex_);
  for (auto& [buffer, is_forgotten] : preparing_) is_forgotten |= buffer.Overlaps(memory);
  Empty(memory);
}

}  // namespace convxla
