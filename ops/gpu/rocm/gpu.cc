#include "ops/gpu/rocm/gpu.h"

#include "ops/core/version.h"
#include "ops/gpu/rocm/kernel_compiler.h"
#include "ops/gpu/runtime/kernel_source.h"

namespace convxla::gpu::rocm {
namespace {

hipDeviceProp_t PropertiesOf(int ordinal) {
  hipDeviceProp_t properties;
  Check(GetHip().hipGetDeviceProperties(&properties, ordinal), "looking for an AMD GPU");
  return properties;
}

std::string NameOf(const hipDeviceProp_t& properties) {
  return Concat(properties.name, " ", properties.gcnArchName);
}

DeviceDescription Describe(int ordinal, const hipDeviceProp_t& properties) {
  DeviceDescription description{NameOf(properties),
                                Concat(kEngineVersion, ", MIOpen ", MiopenVersion())};
  description.is_gpu = true;
  description.ordinal = ordinal;
  description.multiprocessors = properties.multiProcessorCount;
  description.shared_bytes = properties.sharedMemPerBlock;
  return description;
}

miopenHandle_t NewHandle(hipStream_t stream) {
  miopenHandle_t handle;
  Check(GetMiopen().miopenCreateWithStream(&handle, stream), "starting MIOpen");
  return handle;
}

}  // namespace

std::string FirstGpusName() { return NameOf(PropertiesOf(0)); }

Gpu& Gpu::Of(int ordinal) {
  static std::mutex mutex;
  static auto* const gpus = new std::map<int, Gpu*>;
  const std::lock_guard<std::mutex> lock(mutex);
  Gpu*& gpu = (*gpus)[ordinal];
  if (!gpu) gpu = new Gpu(ordinal, PropertiesOf(ordinal));
  return *gpu;
}

Gpu::Gpu(int ordinal, const hipDeviceProp_t& properties)
    : architecture_(properties.gcnArchName),
      description_(Describe(ordinal, properties)),
      catalog_(description_, NewHandle(nullptr)) {}

void Gpu::WithHandle(hipStream_t stream, const std::function<void(miopenHandle_t)>& body) {
  std::unique_lock<std::mutex> finding(handles_mutex_);
  Handle& handle = handles_[stream];
  finding.unlock();
  const std::lock_guard<std::mutex> lock(handle.mutex);
  if (!handle.miopen) handle.miopen = NewHandle(stream);
  body(handle.miopen);
}

hipFunction_t Gpu::Load(const KernelCall& call) const {
  // HIP may read the code for as long as the module is loaded.
  auto code =
      std::make_unique<std::string>(CompileKernel(call.kernel, call.threads, architecture_));
  hipModule_t module;
  hipFunction_t kernel;
  Check(GetHip().hipModuleLoadData(&module, code->data()), "loading a kernel");
  code.release();
  Check(GetHip().hipModuleGetFunction(&kernel, module, EntryName(call.kernel).c_str()),
        "finding a kernel");
  return kernel;
}

void Gpu::Launch(hipStream_t stream, const KernelCall& call) {
  const hipFunction_t kernel = kernels_.Get(call.kernel, [&] { return Load(call); });
  void* parameters[] = {const_cast<void*>(call.arguments)};
  Check(GetHip().hipModuleLaunchKernel(kernel, call.blocks[0], call.blocks[1], call.blocks[2],
                                       call.threads, 1, 1, call.shared_bytes, stream, parameters,
                                       nullptr),
        "launching a kernel");
}

}  // namespace convxla::gpu::rocm
