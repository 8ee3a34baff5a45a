#include "ops/autotune/cache.h"

#include <algorithm>
#include <cmath>

#include "ops/core/error.h"
#include "ops/core/problem_text.h"

namespace convxla {
namespace {

std::string Key(const std::string& device, const std::string& versions, const std::string& context,
                const Problem& problem) {
  return Concat(ToString(problem), "\n", device, "\n", versions, "\n", context);
}

std::string Key(const Record& record, const Problem& problem) {
  return Key(record.device, record.versions, record.context, problem);
}

// Padding follows the size, so it counts only where it rules algorithms out.
Problem Family(const Problem& problem) {
  Problem family = problem;
  family.batch = 1;
  for (int i = 0; i < 3; ++i) {
    family.axes[i].input = family.axes[i].pad_high = 0;
    family.axes[i].pad_low = problem.MayBeCausal(i);
  }
  return family;
}

// Below 1, a choice carries over. Among small problems, the ranking turns on how well tiles fit the
// image and on how many pixels share the work on the filter; among large ones it hardly moves.
double Distance(const Problem& a, const Problem& b) {
  constexpr int64_t kLargeExtent = 24, kManyPixels = 4096;
  const auto ratio = [](double x, double y) { return std::fabs(std::log2(x / y)); };
  for (int i = 0; i < 3; ++i) {
    const int64_t x = a.axes[i].output(), y = b.axes[i].output();
    if (std::min(x, y) < kLargeExtent && ratio(x, y) > 0.2) return 1;
  }
  const bool large = std::min(a.output_pixels(), b.output_pixels()) >= kManyPixels;
  return ratio(a.output_pixels(), b.output_pixels()) / (large ? 2.1 : 1.1);
}

}  // namespace

Cache::Entry Cache::Touch(Position position) {
  by_use_.splice(by_use_.begin(), by_use_, position);
  return position->record;
}

Cache::Entry Cache::Find(const DeviceDescription& device, const std::string& context,
                         const Problem& problem) {
  const std::string key = Key(device.name, device.versions, context, problem);
  const std::lock_guard<std::mutex> lock(mutex_);
  const auto found = exact_.find(key);
  return found == exact_.end() ? nullptr : Touch(found->second);
}

Cache::Entry Cache::FindNearby(const DeviceDescription& device, const std::string& context,
                               const Problem& problem) {
  const std::string key = Key(device.name, device.versions, context, Family(problem));
  const std::lock_guard<std::mutex> lock(mutex_);
  Position nearest = by_use_.end();
  double least = 1;
  for (auto [member, end] = families_.equal_range(key); member != end; ++member) {
    const double distance = Distance(problem, member->second->record->problem);
    if (distance >= least) continue;
    least = distance;
    nearest = member->second;
  }
  return nearest == by_use_.end() ? nullptr : Touch(nearest);
}

bool Cache::HasRelative(const DeviceDescription& device, const std::string& context,
                        const Problem& problem) const {
  const std::string key = Key(device.name, device.versions, context, Family(problem));
  const std::lock_guard<std::mutex> lock(mutex_);
  return families_.find(key) != families_.end();
}

void Cache::Erase(Position position) {
  const Record& record = *position->record;
  exact_.erase(Key(record, record.problem));
  for (auto [member, end] = families_.equal_range(Key(record, Family(record.problem)));
       member != end; ++member) {
    if (member->second != position) continue;
    families_.erase(member);
    break;
  }
  by_use_.erase(position);
}

Cache::Entry Cache::Insert(Record given) {
  const Entry record = std::make_shared<Stored>(std::move(given));
  const std::string key = Key(*record, record->problem);
  const std::lock_guard<std::mutex> lock(mutex_);
  if (const auto old = exact_.find(key); old != exact_.end()) {
    // Another thread may have timed the problem while this one was postponing it.
    if (record->postponed && old->second->record->timed) return record;
    Erase(old->second);
  }
  if (by_use_.size() == kCapacity) {
    for (size_t i = 0; i < kCapacity && by_use_.back().record->used.exchange(false); ++i)
      Touch(std::prev(by_use_.end()));
    Erase(std::prev(by_use_.end()));
  }
  by_use_.push_front({record, serial_++});
  exact_.emplace(key, by_use_.begin());
  if (record->loaded) has_loaded_ = true;
  if (record->timed) families_.emplace(Key(*record, Family(record->problem)), by_use_.begin());
  return record;
}

std::vector<Cache::Entry> Cache::Records() const {
  std::unique_lock<std::mutex> lock(mutex_);
  std::vector<Node> nodes(by_use_.begin(), by_use_.end());
  lock.unlock();
  std::sort(nodes.begin(), nodes.end(), [](auto& a, auto& b) { return a.serial < b.serial; });
  std::vector<Entry> records;
  for (Node& node : nodes) records.push_back(std::move(node.record));
  return records;
}

size_t Cache::size() const {
  const std::lock_guard<std::mutex> lock(mutex_);
  return by_use_.size();
}

void Cache::Clear() {
  const std::lock_guard<std::mutex> lock(mutex_);
  exact_.clear();
  families_.clear();
  by_use_.clear();
  has_loaded_ = false;
}

}  // namespace convxla
