#include "ops/gpu/cuda/cuda_device.h"

#include "ops/core/json.h"
#include "ops/gpu/algorithms/passes.h"
#include "ops/gpu/cuda/gpu.h"

namespace convxla::cuda {
namespace {

CUdeviceptr Address(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

// Makes the stream's context current while it lives.
class ContextScope {
 public:
  explicit ContextScope(CUstream stream) {
    const Driver& driver = GetDriver();
    CUcontext context = nullptr;
    // The default stream belongs to the current context, and fails if there is none.
    if (driver.cuStreamGetCtx(stream, &context) != CUDA_SUCCESS || !context)
      context = FirstGpusContext();
    Check(driver.cuCtxPushCurrent(context), "cuCtxPushCurrent");
  }
  ContextScope(const ContextScope&) = delete;
  ~ContextScope() {
    CUcontext popped;
    GetDriver().cuCtxPopCurrent(&popped);
  }

 private:
  static CUcontext FirstGpusContext() {
    static const CUcontext context = [] {
      CUdevice device;
      CUcontext primary;
      Check(GetDriver().cuDeviceGet(&device, 0), "cuDeviceGet");
      Check(GetDriver().cuDevicePrimaryCtxRetain(&primary, device), "cuDevicePrimaryCtxRetain");
      return primary;
    }();
    return context;
  }
};

class CudaDevice : ContextScope, public Device, public GpuStream {
 public:
  CudaDevice(CUstream stream, Allocator allocator)
      : ContextScope(stream), GpuStream(stream), allocator_(std::move(allocator)) {}

  const DeviceDescription& description() const override { return gpu_.description(); }

  AlgorithmList Algorithms(const Problem& problem, const Resources& resources) override {
    return gpu_.catalog().Algorithms(problem, resources);
  }
  std::vector<std::string> DefaultAlgorithms() const override { return {"naive"}; }
  std::shared_ptr<const Algorithm> Find(const std::string& name) override {
    return gpu_.catalog().Find(name);
  }

  void Fill(void* data, int64_t bytes, uint8_t value) override {
    if (bytes > 0)
      Check(driver_.cuMemsetD8Async(Address(data), value, bytes, stream_), "cuMemsetD8Async");
  }
  void RunCopy(const Copy& copy, const void* from, void* to) override {
    LaunchCopy(*this, copy, from, to);
  }
  void RunEpilogue(const Problem& problem, const void* sums, DType sums_type,
                   const Operands& operands) override {
    LaunchEpilogue(*this, problem, sums, sums_type, operands);
  }

  Memory Allocate(int64_t bytes) override {
    if (allocator_) return allocator_(bytes);
    CUdeviceptr address;
    const CUresult status =
        driver_.cuMemAllocFromPoolAsync(&address, bytes, gpu_.MemoryPool(), stream_);
    if (status == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
    Check(status, "cuMemAllocFromPoolAsync");
    return Memory(reinterpret_cast<void*>(address), [stream = stream_](void* data) {
      GetDriver().cuMemFreeAsync(Address(data), stream);
    });
  }
  void Upload(void* to, const void* from, int64_t bytes) override {
    Check(driver_.cuMemcpyHtoDAsync(Address(to), from, bytes, stream_), "copying to the GPU");
    Check(driver_.cuStreamSynchronize(stream_), "copying to the GPU");
  }
  void Download(void* to, const void* from, int64_t bytes) override {
    Check(driver_.cuMemcpyDtoHAsync(to, Address(from), bytes, stream_), "copying from the GPU");
    Check(driver_.cuStreamSynchronize(stream_), "copying from the GPU");
  }
  int64_t CountFilled(const void* data, int64_t count, int width, uint8_t value) override {
    return Scan(data, count, width, value);
  }
  uint64_t Checksum(const void* data, int64_t bytes) override { return Scan(data, bytes, 0, 0); }

  // The first run may load kernels, so it only sizes the measurement.
  double Time(const std::function<void()>& work) override {
    if (TimeRuns(work, 1) > 1e-3) {
      if (const double seconds = TimeRuns(work, 1); seconds > 1e-3) return seconds;
    }
    return std::min(TimeRuns(work, 4), TimeRuns(work, 4));
  }

 private:
  double TimeRuns(const std::function<void()>& work, int runs) {
    const auto new_event = [&] {
      CUevent event;
      Check(driver_.cuEventCreate(&event, CU_EVENT_DEFAULT), "cuEventCreate");
      return std::shared_ptr<CUevent_st>(event, driver_.cuEventDestroy);
    };
    const auto start = new_event(), stop = new_event();
    // Waiting for the whole context would break another thread's graph capture.
    Check(driver_.cuStreamSynchronize(stream_), "waiting for the GPU to go idle");
    // The host queues the runs while the GPU waits, so that its own pace is not what is timed.
    constexpr long long kCyclesToQueueARun = 150'000;
    LaunchDelay(*this, runs * kCyclesToQueueARun);
    Check(driver_.cuEventRecord(start.get(), stream_), "cuEventRecord");
    for (int i = 0; i < runs; ++i) work();
    Check(driver_.cuEventRecord(stop.get(), stream_), "cuEventRecord");
    Check(driver_.cuEventSynchronize(stop.get()), "running a candidate");
    float milliseconds = 0;
    Check(driver_.cuEventElapsedTime(&milliseconds, start.get(), stop.get()), "cuEventElapsedTime");
    return milliseconds / 1e3 / runs;
  }

  uint64_t Scan(const void* data, int64_t count, int width, uint8_t value) {
    unsigned long long total;
    if (!total_ && !(total_ = Allocate(sizeof total)))
      Fail(ErrorCode::kResourceExhausted, "the GPU is out of memory");
    Fill(total_.get(), sizeof total, 0);
    LaunchScan(*this, data, count, width, value, total_.get());
    Download(&total, total_.get(), sizeof total);
    return total;
  }

  const Driver& driver_ = GetDriver();
  Allocator allocator_;
  Memory total_;
};

template <class Query>
std::string AnswerOrReason(Query query) {
  std::string answer;
  Guarded([&] { answer = query(); },
          [&](ErrorCode, const char* message) { answer = Concat("not usable: ", message); });
  return json::String(answer);
}

DeviceDescription FirstGpu() {
  CUdevice device;
  Check(GetDriver().cuDeviceGet(&device, 0), "cuDeviceGet");
  return Describe(device);
}

}  // namespace

std::unique_ptr<Device> MakeDevice(void* stream, Allocator allocator) {
  return std::make_unique<CudaDevice>(static_cast<CUstream>(stream), std::move(allocator));
}

std::string Refusal() {
  std::string refusal;
  Guarded(RequireLibraries, [&](ErrorCode, const char* message) { refusal = message; });
  return refusal;
}

std::string Survey() {
  const auto driver = [] {
    int version = 0;
    Check(GetDriver().cuDriverGetVersion(&version), "cuDriverGetVersion");
    return Concat("for CUDA ", version / 1000, ".", version % 1000 / 10);
  };
  return json::Object({{"GPU", AnswerOrReason([] { return FirstGpu().name; })},
                       {"driver", AnswerOrReason(driver)},
                       {"cuDNN", AnswerOrReason(CudnnVersion)},
                       {"cuBLAS", AnswerOrReason(CublasVersion)},
                       {"NVRTC", AnswerOrReason(NvrtcVersion)}});
}

}  // namespace convxla::cuda
