#ifndef OPS_ENGINE_KEPT_FILTERS_H_
#define OPS_ENGINE_KEPT_FILTERS_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "ops/core/device.h"
#include "ops/engine/exported_memory.h"

namespace convxla {

// The counted allocation that a filter lies in. Its owner promises that it is not written while
// anyone else has a reference. So with one in hand, the same address means the same weights.
struct FilterBuffer {
  void* handle;
  void (*retain)(void* handle);
  void (*release)(void* handle);
  bool (*has_one_reference)(void* handle);
  ByteRange memory;
};

// One filter in one format. It lasts while a caller has it, and is emptied sooner when the weights
// are replaced or freed.
class KeptFilter {
 public:
  explicit KeptFilter(std::string format) : format_(std::move(format)) {}

  const std::string& format() const { return format_; }
  // Null once it has been emptied.
  Memory prepared() const;

 private:
  friend class KeptFilters;
  using Reference = std::shared_ptr<const FilterBuffer>;

  const std::string format_;
  mutable std::mutex mutex_;
  Memory prepared_;
  Reference reference_;
};

// The process's kept filters, which callers with the same weights and format share.
class KeptFilters {
 public:
  static KeptFilters& Get();

  // The one that exists, or else a new one that `prepare` allocates and fills. Null if that fails,
  // if `bytes` more would pass the limit, or if the buffer is exported.
  std::shared_ptr<KeptFilter> Keep(const void* filter, const FilterBuffer& buffer,
                                   const std::string& format, int64_t bytes,
                                   const std::function<Memory()>& prepare);

  // Empties those whose weights nobody else refers to.
  void Sweep();
  void SweepUnlessBusy();
  // Empties those whose weights lie in that memory.
  void Forget(ByteRange memory);

  int64_t count() const { return count_; }
  int64_t bytes() const { return bytes_; }

 private:
  // Empties those whose weights are abandoned, or lie in that memory.
  void Empty(ByteRange memory = {});
  KeptFilter::Reference Refer(const FilterBuffer& buffer);

  std::mutex mutex_;
  std::map<std::pair<const void*, std::string>, std::weak_ptr<KeptFilter>> filters_;
  // One for each allocation, so that its count tells when it is the last.
  std::map<void*, std::weak_ptr<const FilterBuffer>> references_;
  std::atomic<int64_t> count_{0}, bytes_{0};
  // The buffers whose filters are being prepared, each with whether it was forgotten meanwhile.
  std::list<std::pair<ByteRange, bool>> preparing_;
  const std::shared_ptr<void> registration_ =
      RegisterKeeper([this](ByteRange memory) { Forget(memory); });
};

}  // namespace convxla

#endif  // OPS_ENGINE_KEPT_FILTERS_H_
