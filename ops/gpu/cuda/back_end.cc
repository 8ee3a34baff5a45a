#include "ops/gpu/cuda/back_end.h"

#include "ops/gpu/cuda/gpu.h"
#include "ops/gpu/runtime/gpu_device.h"

namespace convxla::gpu::cuda {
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

class CudaDevice : ContextScope, public GpuStream, public GpuDevice {
 public:
  CudaDevice(CUstream stream, Allocator allocator)
      : ContextScope(stream), GpuStream(stream), GpuDevice(std::move(allocator)) {}

  const DeviceDescription& description() const override { return gpu_.description(); }

  AlgorithmList Algorithms(const Problem& problem, const Resources& resources) override {
    return gpu_.catalog().Algorithms(problem, resources);
  }
  std::shared_ptr<const Algorithm> Find(const std::string& name) override {
    return gpu_.catalog().Find(name);
  }

  void Fill(void* data, int64_t bytes, uint8_t value) override {
    if (bytes > 0)
      Check(driver_.cuMemsetD8Async(Address(data), value, bytes, stream_), "cuMemsetD8Async");
  }
  void Launch(const KernelCall& call) override { gpu_.Launch(stream_, call); }
  void Upload(void* to, const void* from, int64_t bytes) override {
    Check(driver_.cuMemcpyHtoDAsync(Address(to), from, bytes, stream_), "copying to the GPU");
    Check(driver_.cuStreamSynchronize(stream_), "copying to the GPU");
  }
  void Download(void* to, const void* from, int64_t bytes) override {
    Check(driver_.cuMemcpyDtoHAsync(to, Address(from), bytes, stream_), "copying from the GPU");
    Check(driver_.cuStreamSynchronize(stream_), "copying from the GPU");
  }

 private:
  Memory AllocateOnStream(int64_t bytes) override {
    CUdeviceptr address;
    const CUresult status =
        driver_.cuMemAllocFromPoolAsync(&address, bytes, gpu_.MemoryPool(), stream_);
    if (status == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
    Check(status, "cuMemAllocFromPoolAsync");
    return Memory(reinterpret_cast<void*>(address), [stream = stream_](void* data) {
      GetDriver().cuMemFreeAsync(Address(data), stream);
    });
  }

  void Wait() override {
    Check(driver_.cuStreamSynchronize(stream_), "waiting for the GPU to go idle");
  }

  double SecondsBetweenEvents(const std::function<void()>& work) override {
    const auto new_event = [&] {
      CUevent event;
      Check(driver_.cuEventCreate(&event, CU_EVENT_DEFAULT), "cuEventCreate");
      return std::shared_ptr<CUevent_st>(event, driver_.cuEventDestroy);
    };
    const auto start = new_event(), stop = new_event();
    Check(driver_.cuEventRecord(start.get(), stream_), "cuEventRecord");
    work();
    Check(driver_.cuEventRecord(stop.get(), stream_), "cuEventRecord");
    Check(driver_.cuEventSynchronize(stop.get()), "running a candidate");
    float milliseconds = 0;
    Check(driver_.cuEventElapsedTime(&milliseconds, start.get(), stop.get()), "cuEventElapsedTime");
    return milliseconds / 1e3;
  }

  const Driver& driver_ = GetDriver();
};

std::unique_ptr<Device> MakeDevice(void* stream, Allocator allocator) {
  return std::make_unique<CudaDevice>(static_cast<CUstream>(stream), std::move(allocator));
}

std::string FirstGpu() {
  CUdevice device;
  Check(GetDriver().cuDeviceGet(&device, 0), "cuDeviceGet");
  return Describe(device).name;
}

std::string DriverVersion() {
  int version = 0;
  Check(GetDriver().cuDriverGetVersion(&version), "cuDriverGetVersion");
  return Concat("for CUDA ", version / 1000, ".", version % 1000 / 10);
}

}  // namespace

BackEnd MakeBackEnd() {
  return {"CUDA",
          RequireLibraries,
          MakeDevice,
          {{"GPU", FirstGpu},
           {"driver", DriverVersion},
           {"cuDNN", CudnnVersion},
           {"cuBLAS", CublasVersion},
           {"NVRTC", NvrtcVersion}},
          AlgorithmNames()};
}

}  // namespace convxla::gpu::cuda
