#include "ops/cuda/gpu.h"

#include "ops/core/arithmetic.h"
#include "ops/core/error.h"
#include "ops/core/version.h"
#include "ops/cuda/kernel_compiler.h"

namespace convxla::cuda {
namespace {

CUdevice CurrentDevice() {
  CUdevice device;
  Check(GetDriver().cuCtxGetDevice(&device), "cuCtxGetDevice");
  return device;
}

cudnnHandle_t NewCudnnHandle() {
  cudnnHandle_t handle;
  Check(GetCudnn().cudnnCreate(&handle), "cudnnCreate");
  return handle;
}

}  // namespace

DeviceDescription Describe(CUdevice device) {
  const Driver& driver = GetDriver();
  char name[256] = "";
  int major = 0, minor = 0;
  Check(driver.cuDeviceGetName(name, sizeof name, device), "cuDeviceGetName");
  Check(driver.cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device),
        "cuDeviceGetAttribute");
  Check(driver.cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device),
        "cuDeviceGetAttribute");
  return {Concat(name, " sm_", major, minor),
          Concat(kEngineVersion, ", cuDNN ", CudnnVersion(), ", cuBLAS ", CublasVersion()), true,
          device, 10 * major + minor};
}

Gpu& Gpu::Current() {
  static std::mutex mutex;
  static auto* const gpus = new std::map<CUcontext, Gpu*>;
  CUcontext context;
  Check(GetDriver().cuCtxGetCurrent(&context), "cuCtxGetCurrent");
  const std::lock_guard<std::mutex> lock(mutex);
  Gpu*& gpu = (*gpus)[context];
  if (!gpu) gpu = new Gpu;
  return *gpu;
}

Gpu::Gpu()
    : description_(Describe(CurrentDevice())),
      engines_(description_, NewCudnnHandle(), planning_mutex_) {
  const Driver& driver = GetDriver();
  CUmodule module;
  Check(driver.cuModuleLoadData(&module, CompileKernels(description_.compute_capability).data()),
        "loading the kernels");
  for (const auto& [kernel, name] :
       {std::pair(&copy_, "convxla_copy"), std::pair(&epilogue_, "convxla_epilogue"),
        std::pair(&convolution_, "convxla_convolution"), std::pair(&scan_, "convxla_scan")}) {
    Check(driver.cuModuleGetFunction(kernel, module, name), name);
  }
}

const Gpu::Handles& Gpu::HandlesOf(CUstream stream) {
  if (const auto found = handles_.find(stream); found != handles_.end()) return found->second;
  Handles handles{NewCudnnHandle()};
  Check(GetCudnn().cudnnSetStream(handles.cudnn, stream), "cudnnSetStream");
  const Cublas& cublas = GetCublas();
  Check(cublas.cublasCreate(&handles.cublas), "cublasCreate");
  Check(cublas.cublasSetStream(handles.cublas, stream), "cublasSetStream");
  Check(cublas.cublasSetMathMode(handles.cublas, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
        "cublasSetMathMode");
  return handles_[stream] = handles;
}

void Gpu::Launch(CUstream stream, CUfunction kernel, int64_t count, const void* arguments) const {
  constexpr int64_t kThreads = 256, kMostBlocks = 8192;
  if (count == 0) return;
  void* parameters[] = {const_cast<void*>(arguments)};
  Check(GetDriver().cuLaunchKernel(kernel, std::min(CeilDiv(count, kThreads), kMostBlocks), 1, 1,
                                   kThreads, 1, 1, 0, stream, parameters, nullptr),
        "launching a kernel");
}

}  // namespace convxla::cuda
