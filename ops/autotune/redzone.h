#ifndef OPS_AUTOTUNE_REDZONE_H_
#define OPS_AUTOTUNE_REDZONE_H_

#include <algorithm>
#include <string>
#include <utility>

#include "ops/core/device.h"
#include "ops/core/error.h"

namespace convxla {

// What a check fills a result with first. It is a NaN in every float type, and not the one that a
// GPU computes.
constexpr uint8_t kUnwritten = 0xff;

// Device memory between two zones of a known byte, which show a write outside it.
class GuardedBuffer {
 public:
  GuardedBuffer(Device& device, std::string name) : device_(&device), name_(std::move(name)) {}

  // Sets the size and repaints the zones. New memory is zeroed, which also faults it in.
  void Resize(int64_t bytes) {
    if (!memory_ || bytes > capacity_) {
      memory_.reset();
      memory_ = device_->Allocate(bytes + 2 * kZoneBytes);
      if (!memory_)
        Fail(ErrorCode::kResourceExhausted, "no memory for ", bytes, " bytes of ", name_);
      capacity_ = bytes;
      device_->Fill(data(), bytes, 0);
    }
    bytes_ = bytes;
    device_->Fill(memory_.get(), kZoneBytes, kPaint);
    device_->Fill(data() + bytes, kZoneBytes, kPaint);
  }

  char* data() const { return static_cast<char*>(memory_.get()) + kZoneBytes; }

  // What was overwritten, or "".
  std::string Damage() const {
    for (const char* zone : {data() - kZoneBytes, data() + bytes_}) {
      const int64_t changed = kZoneBytes - device_->CountFilled(zone, kZoneBytes, 1, kPaint);
      if (changed)
        return Concat("redzone: wrote ", changed, " bytes ",
                      zone < data() ? "before the " : "after the ", name_);
    }
    return "";
  }

 private:
  static constexpr int64_t kZoneBytes = 16 << 10;
  // As a float of any width this is a huge number, so reading it spoils a result too.
  static constexpr uint8_t kPaint = 0x7b;

  Device* device_;
  std::string name_;
  Memory memory_;
  int64_t capacity_ = 0, bytes_ = 0;
};

}  // namespace convxla

#endif  // OPS_AUTOTUNE_REDZONE_H_
