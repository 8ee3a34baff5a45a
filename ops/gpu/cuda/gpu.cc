#include "ops/gpu/cuda/gpu.h"

#include "ops/core/error.h"
#include "ops/core/version.h"
#include "ops/gpu/cuda/generations.h"
#include "ops/gpu/cuda/kernel_compiler.h"
#include "ops/gpu/runtime/kernel_source.h"

namespace convxla::gpu::cuda {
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
  Check(driver.cuDeviceGetName(name, sizeof name, device), "cuDeviceGetName");
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    Check(driver.cuDeviceGetAttribute(&value, which, device), "cuDeviceGetAttribute");
    return value;
  };
  const int major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
            minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  DeviceDescription description = OfGeneration(10 * major + minor);
  description.name = Concat(name, " sm_", major, minor);
  description.versions =
      Concat(kEngineVersion, ", cuDNN ", CudnnVersion(), ", cuBLAS ", CublasVersion());
  description.ordinal = device;
  description.multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  description.shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  return description;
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
      engines_(description_, NewCudnnHandle(), planning_mutex_),
      catalog_(description_, engines_) {}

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

CUfunction Gpu::Load(const KernelCall& call) {
  const std::string image =
      CompileKernel(GetNvrtc(), call.kernel, call.threads, description_.compute_capability);
  const Driver& driver = GetDriver();
  CUmodule module;
  CUfunction kernel;
  Check(driver.cuModuleLoadData(&module, image.data()), "loading a kernel");
  Check(driver.cuModuleGetFunction(&kernel, module, EntryName(call.kernel).c_str()),
        "finding a kernel");
  Check(driver.cuFuncSetAttribute(kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                  call.shared_bytes),
        "reserving shared memory");
  return kernel;
}

void Gpu::Launch(CUstream stream, const KernelCall& call) {
  const CUfunction kernel = kernels_.Get(call.kernel, [&] { return Load(call); });
  void* parameters[] = {const_cast<void*>(call.arguments)};
  Check(GetDriver().cuLaunchKernel(kernel, call.blocks[0], call.blocks[1], call.blocks[2],
                                   call.threads, 1, 1, call.shared_bytes, stream, parameters,
                                   nullptr),
        "launching a kernel");
}

CUmemoryPool Gpu::MemoryPool() {
  std::call_once(pool_made_, [&] {
    CUmemPoolProps properties{CU_MEM_ALLOCATION_TYPE_PINNED};
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, description_.ordinal};
    Check(GetDriver().cuMemPoolCreate(&pool_, &properties), "cuMemPoolCreate");
    // Without this, the pool gives its memory back at every synchronisation.
    cuuint64_t kept = 1ull << 30;
    Check(GetDriver().cuMemPoolSetAttribute(pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept),
          "cuMemPoolSetAttribute");
  });
  return pool_;
}

}  // namespace convxla::gpu::cuda
