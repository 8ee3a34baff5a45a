#ifndef OPS_GPU_RUNTIME_GPU_DEVICE_H_
#define OPS_GPU_RUNTIME_GPU_DEVICE_H_

#include "ops/core/device.h"
#include "ops/gpu/algorithms/kernel_queue.h"

namespace convxla::gpu {

// The part of a Device that our portable kernels supply, on any vendor's stream.
class GpuDevice : public Device, public KernelQueue {
 public:
  explicit GpuDevice(Allocator allocator) : allocator_(std::move(allocator)) {}

  std::vector<std::string> DefaultAlgorithms() const override { return {"naive"}; }
  void RunCopy(const Copy& copy, const void* from, void* to) override;
  void RunEpilogue(const Problem& problem, const void* sums, DType sums_type,
                   const Operands& operands) override;
  Memory Allocate(int64_t bytes) override;
  int64_t CountFilled(const void* data, int64_t count, int width, uint8_t value) override;
  uint64_t Checksum(const void* data, int64_t bytes) override;
  double Time(const std::function<void()>& work) override;

 private:
  // For callers that have no allocator.
  virtual Memory AllocateOnStream(int64_t bytes) = 0;
  // Waits for this stream alone. Waiting for the whole GPU would break another thread's graph
  // capture.
  virtual void Wait() = 0;
  // The GPU's time between events that are queued before and after the work.
  virtual double SecondsBetweenEvents(const std::function<void()>& work) = 0;

  double TimeRuns(const std::function<void()>& work, int runs);
  uint64_t Scan(const void* data, int64_t count, int width, uint8_t value);

  Allocator allocator_;
  Memory total_;
};

}  // namespace convxla::gpu

#endif  // OPS_GPU_RUNTIME_GPU_DEVICE_H_
