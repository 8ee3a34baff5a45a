#include "ops/cuda/cuda_device.h"

#include "ops/core/json.h"
#include "ops/cuda/algorithms.h"
#include "ops/cuda/kernel_arguments.h"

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

class CudaDevice : public Device {
 public:
  CudaDevice(CUstream stream, Allocator allocator)
      : scope_(stream), gpu_(Gpu::Current()), stream_(stream), allocator_(std::move(allocator)) {}

  const DeviceDescription& description() const override { return gpu_.description(); }

  std::vector<std::shared_ptr<const Algorithm>> Algorithms(const Problem& problem,
                                                           const Resources& resources) override {
    std::vector<std::shared_ptr<const Algorithm>> algorithms = {CublasGemm(gpu_, stream_)};
    for (const EngineChoice& choice : gpu_.engines().Choices(problem, resources))
      algorithms.push_back(CudnnEngine(gpu_, stream_, choice));
    algorithms.push_back(Naive(gpu_, stream_));
    return algorithms;
  }
  std::vector<std::string> DefaultAlgorithms() const override { return {"naive"}; }
  std::shared_ptr<const Algorithm> Find(const std::string& name) override {
    if (name == "cublas") return CublasGemm(gpu_, stream_);
    if (name == "naive") return Naive(gpu_, stream_);
    const auto choice = EngineChoice::FromName(name);
    return choice ? CudnnEngine(gpu_, stream_, *choice) : nullptr;
  }

  void Fill(void* data, int64_t bytes, uint8_t value) override {
    if (bytes > 0)
      Check(driver_.cuMemsetD8Async(Address(data), value, bytes, stream_), "cuMemsetD8Async");
  }
  void RunCopy(const Copy& copy, const void* from, void* to) override {
    gpu_.Launch(stream_, ArgumentsOfCopy(copy, from, to));
  }
  void RunEpilogue(const Problem& problem, const void* sums, DType sums_type,
                   const Operands& operands) override {
    gpu_.Launch(stream_, ArgumentsOfEpilogue(problem, sums, sums_type, operands));
  }

  Memory Allocate(int64_t bytes) override {
    if (allocator_) return allocator_(bytes);
    // Without this, the driver's pool gives its memory back at every synchronisation.
    CUmemoryPool pool;
    cuuint64_t kept = 1ull << 30;
    Check(driver_.cuDeviceGetDefaultMemPool(&pool, description().ordinal),
          "cuDeviceGetDefaultMemPool");
    Check(driver_.cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept),
          "cuMemPoolSetAttribute");
    CUdeviceptr address;
    const CUresult status = driver_.cuMemAllocAsync(&address, bytes, stream_);
    if (status == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
    Check(status, "cuMemAllocAsync");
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

  double Time(const std::function<void()>& work) override {
    const auto new_event = [&] {
      CUevent event;
      Check(driver_.cuEventCreate(&event, CU_EVENT_DEFAULT), "cuEventCreate");
      return std::shared_ptr<CUevent_st>(event, driver_.cuEventDestroy);
    };
    const auto start = new_event(), stop = new_event();
    // Waiting for the whole context would break another thread's graph capture.
    Check(driver_.cuStreamSynchronize(stream_), "waiting for the GPU to go idle");
    Check(driver_.cuEventRecord(start.get(), stream_), "cuEventRecord");
    work();
    Check(driver_.cuEventRecord(stop.get(), stream_), "cuEventRecord");
    Check(driver_.cuEventSynchronize(stop.get()), "running a candidate");
    float milliseconds = 0;
    Check(driver_.cuEventElapsedTime(&milliseconds, start.get(), stop.get()), "cuEventElapsedTime");
    return milliseconds / 1e3;
  }

 private:
  uint64_t Scan(const void* data, int64_t count, int width, uint8_t value) {
    unsigned long long total;
    if (!total_ && !(total_ = Allocate(sizeof total)))
      Fail(ErrorCode::kResourceExhausted, "the GPU is out of memory");
    Fill(total_.get(), sizeof total, 0);
    gpu_.Launch(stream_, kernels::ScanArguments{count, static_cast<const unsigned char*>(data),
                                                static_cast<unsigned long long*>(total_.get()),
                                                width, value});
    Download(&total, total_.get(), sizeof total);
    return total;
  }

  ContextScope scope_;
  const Driver& driver_ = GetDriver();
  Gpu& gpu_;
  CUstream stream_;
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

bool IsUsable() {
  static const bool usable = Guarded(FirstGpu, [](auto, auto) {});
  return usable;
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
