#include "ops/gpu/runtime/gpu_device.h"

#include <algorithm>

#include "ops/gpu/algorithms/passes.h"

namespace convxla::gpu {

void GpuDevice::RunCopy(const Copy& copy, const void* from, void* to) {
  LaunchCopy(*this, copy, from, to);
}

void GpuDevice::RunEpilogue(const Problem& problem, const void* sums, DType sums_type,
                            const Operands& operands) {
  LaunchEpilogue(*this, problem, sums, sums_type, operands);
}

Memory GpuDevice::Allocate(int64_t bytes) {
  return allocator_ ? allocator_(bytes) : AllocateOnStream(bytes);
}

int64_t GpuDevice::CountFilled(const void* data, int64_t count, int width, uint8_t value) {
  return Scan(data, count, width, value);
}

uint64_t GpuDevice::Checksum(const void* data, int64_t bytes) { return Scan(data, bytes, 0, 0); }

// The first run may load kernels, so it only sizes the measurement.
double GpuDevice::Time(const std::function<void()>& work) {
  if (TimeRuns(work, 1) > 1e-3) {
    if (const double seconds = TimeRuns(work, 1); seconds > 1e-3) return seconds;
  }
  return std::min(TimeRuns(work, 4), TimeRuns(work, 4));
}

double GpuDevice::TimeRuns(const std::function<void()>& work, int runs) {
  Wait();
  // The host queues the runs while the GPU waits, so that its own pace is not what is timed.
  constexpr long long kCyclesToQueueARun = 150'000;
  LaunchDelay(*this, runs * kCyclesToQueueARun);
  const auto repeat = [&] {
    for (int i = 0; i < runs; ++i) work();
  };
  return SecondsBetweenEvents(repeat) / runs;
}

uint64_t GpuDevice::Scan(const void* data, int64_t count, int width, uint8_t value) {
  unsigned long long total;
  if (!total_) total_ = Allocate(sizeof total);
  if (!total_) Fail(ErrorCode::kResourceExhausted, "the GPU is out of memory");
  Fill(total_.get(), sizeof total, 0);
  LaunchScan(*this, data, count, width, value, total_.get());
  Download(&total, total_.get(), sizeof total);
  return total;
}

}  // namespace convxla::gpu
