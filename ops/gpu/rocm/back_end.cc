#include "ops/gpu/rocm/back_end.h"

#include "ops/gpu/rocm/gpu.h"
#include "ops/gpu/runtime/gpu_device.h"

namespace convxla::gpu::rocm {
namespace {

// Makes the stream's GPU the thread's current one while it lives.
class GpuScope {
 public:
  explicit GpuScope(hipStream_t stream) {
    Check(hip_.hipGetDevice(&before_), "looking for an AMD GPU");
    ordinal_ = before_;
    if (stream) Check(hip_.hipStreamGetDevice(stream, &ordinal_), "hipStreamGetDevice");
    if (ordinal_ != before_) Check(hip_.hipSetDevice(ordinal_), "hipSetDevice");
  }
  GpuScope(const GpuScope&) = delete;
  ~GpuScope() {
    if (ordinal_ != before_) (void)hip_.hipSetDevice(before_);
  }

 protected:
  const Hip& hip_ = GetHip();
  int ordinal_;

 private:
  int before_;
};

class RocmDevice : GpuScope, public GpuDevice, public MiopenStream {
 public:
  RocmDevice(hipStream_t stream, Allocator allocator)
      : GpuScope(stream), GpuDevice(std::move(allocator)), stream_(stream) {}

  const DeviceDescription& description() const override { return gpu_.description(); }

  AlgorithmList Algorithms(const Problem& problem, const Resources&) override {
    return gpu_.catalog().Algorithms(problem);
  }
  std::shared_ptr<const Algorithm> Find(const std::string& name) override {
    return gpu_.catalog().Find(name);
  }

  void Launch(const KernelCall& call) override { gpu_.Launch(stream_, call); }
  void WithHandle(const std::function<void(miopenHandle_t)>& body) override {
    gpu_.WithHandle(stream_, body);
  }
  void Fill(void* data, int64_t bytes, uint8_t value) override {
    if (bytes > 0) Check(hip_.hipMemsetAsync(data, value, bytes, stream_), "hipMemsetAsync");
  }
  void Upload(void* to, const void* from, int64_t bytes) override {
    Check(hip_.hipMemcpyAsync(to, from, bytes, hipMemcpyHostToDevice, stream_),
          "copying to the GPU");
    Wait();
  }
  void Download(void* to, const void* from, int64_t bytes) override {
    Check(hip_.hipMemcpyAsync(to, from, bytes, hipMemcpyDeviceToHost, stream_),
          "copying from the GPU");
    Wait();
  }

 private:
  Memory AllocateOnStream(int64_t bytes) override {
    void* data;
    const hipError_t status = hip_.hipMallocAsync(&data, bytes, stream_);
    if (status == hipErrorOutOfMemory) {
      (void)hip_.hipGetLastError();
      return nullptr;
    }
    Check(status, "hipMallocAsync");
    return Memory(data,
                  [stream = stream_](void* freed) { (void)GetHip().hipFreeAsync(freed, stream); });
  }

  void Wait() override { Check(hip_.hipStreamSynchronize(stream_), "waiting for the GPU"); }

  double SecondsBetweenEvents(const std::function<void()>& work) override {
    const auto new_event = [&] {
      hipEvent_t event;
      Check(hip_.hipEventCreate(&event), "hipEventCreate");
      return std::shared_ptr<ihipEvent_t>(
          event, [](hipEvent_t used) { (void)GetHip().hipEventDestroy(used); });
    };
    const auto start = new_event(), stop = new_event();
    Check(hip_.hipEventRecord(start.get(), stream_), "hipEventRecord");
    work();
    Check(hip_.hipEventRecord(stop.get(), stream_), "hipEventRecord");
    Check(hip_.hipEventSynchronize(stop.get()), "running a candidate");
    float milliseconds = 0;
    Check(hip_.hipEventElapsedTime(&milliseconds, start.get(), stop.get()), "hipEventElapsedTime");
    return milliseconds / 1e3;
  }

  hipStream_t stream_;
  Gpu& gpu_ = Gpu::Of(ordinal_);
};

void RequireLibraries() {
  GetMiopen();
  GetHiprtc();
}

std::unique_ptr<Device> MakeDevice(void* stream, Allocator allocator) {
  return std::make_unique<RocmDevice>(static_cast<hipStream_t>(stream), std::move(allocator));
}

}  // namespace

BackEnd MakeBackEnd() {
  return {"ROCm",
          RequireLibraries,
          MakeDevice,
          {{"GPU", FirstGpusName},
           {"HIP", HipVersion},
           {"MIOpen", MiopenVersion},
           {"hiprtc", HiprtcVersion}},
          AlgorithmNames()};
}

}  // namespace convxla::gpu::rocm
