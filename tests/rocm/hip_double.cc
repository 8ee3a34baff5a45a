// A HIP with two GPUs of the architecture in $HIP_DOUBLE_ARCHITECTURE. Their memory is the host's,
// work is done at once, and time passes only as the double of MIOpen says. Stream i + 1 is GPU i's.
// Preloaded, it also describes those GPUs to the real MIOpen.
#include <hip/hip_runtime_api.h>
#include <hip/hip_version.h>

#include <cstdlib>
#include <cstring>

#include "tests/native/host_compiler.h"

struct ihipEvent_t {
  double milliseconds;
};
struct ihipModule_t : convxla::testing::HostKernel {
  int gpu;
};
struct ihipModuleSymbol_t : ihipModule_t {
  std::string name;
};

extern "C" {
double hip_double_milliseconds = 0;
int64_t hip_double_largest_allocation = INT64_MAX;
int64_t hip_double_allocations = 0;  // That have not been freed.
}

namespace {

constexpr int kMultiprocessors = 104, kSharedBytes = 64 << 10;
constexpr size_t kMemoryBytes = size_t{64} << 30;
thread_local int current = 0;

int GpuOf(hipStream_t stream) { return stream ? reinterpret_cast<intptr_t>(stream) - 1 : current; }
const char* Architecture() { return std::getenv("HIP_DOUBLE_ARCHITECTURE"); }
int WaveSize() { return Architecture()[3] == '9' ? 64 : 32; }

}  // namespace

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int) {
  *properties = {};
  std::strcpy(properties->name, "Double");
  std::strcpy(properties->gcnArchName, Architecture());
  properties->multiProcessorCount = kMultiprocessors;
  properties->warpSize = WaveSize();
  properties->totalGlobalMem = kMemoryBytes;
  properties->sharedMemPerBlock = kSharedBytes;
  return hipSuccess;
}

hipError_t hipMallocAsync(void** data, size_t bytes, hipStream_t stream) {
  if (GpuOf(stream) != current) return hipErrorInvalidDevice;
  if (static_cast<int64_t>(bytes) > hip_double_largest_allocation) return hipErrorOutOfMemory;
  *data = std::memset(std::aligned_alloc(256, bytes / 256 * 256 + 256), 0xff, bytes);
  ++hip_double_allocations;
  return hipSuccess;
}

hipError_t hipModuleLaunchKernel(hipFunction_t kernel, unsigned x, unsigned y, unsigned z,
                                 unsigned threads, unsigned, unsigned, unsigned shared_bytes,
                                 hipStream_t stream, void** parameters, void**) {
  if (kernel->gpu != current || GpuOf(stream) != current) return hipErrorInvalidDevice;
  if (!x || !y || !z || shared_bytes > kSharedBytes) return hipErrorInvalidValue;
  // What the real hiprtc compiled cannot run here.
  if (!kernel->body) return hipErrorNoBinaryForGpu;
  convxla::testing::Emulate(
      {kernel->name, {x, y, z}, static_cast<int>(threads), shared_bytes, parameters[0]},
      kernel->body);
  return hipSuccess;
}

// clang-format off
#define HIP(name, parameters, ...) hipError_t name parameters { __VA_ARGS__; return hipSuccess; }
const char* hipGetErrorString(hipError_t) { return "an error of the double"; }
HIP(hipGetLastError, (), )
HIP(hipInit, (unsigned), )
HIP(hipRuntimeGetVersion, (int* version), *version = HIP_VERSION)
HIP(hipGetDevice, (int* gpu), *gpu = current)
HIP(hipSetDevice, (int gpu), current = gpu)
HIP(hipDeviceGetAttribute, (int* value, hipDeviceAttribute_t which, int),
    *value = which == hipDeviceAttributeMultiprocessorCount ? kMultiprocessors
             : which == hipDeviceAttributeWarpSize ? WaveSize() : kSharedBytes)
HIP(hipDeviceTotalMem, (size_t* bytes, hipDevice_t), *bytes = kMemoryBytes)
HIP(hipMemGetInfo, (size_t* free, size_t* total), *free = *total = kMemoryBytes)
HIP(hipStreamGetDevice, (hipStream_t stream, hipDevice_t* gpu), *gpu = GpuOf(stream))
HIP(hipStreamSynchronize, (hipStream_t), )
HIP(hipFreeAsync, (void* data, hipStream_t), std::free(data); --hip_double_allocations)
HIP(hipMemsetAsync, (void* data, int value, size_t bytes, hipStream_t), std::memset(data, value, bytes))
HIP(hipMemcpyAsync, (void* to, const void* from, size_t bytes, hipMemcpyKind, hipStream_t),
    std::memcpy(to, from, bytes))
HIP(hipModuleLoadData, (hipModule_t* module, const void* code),
    *module = new ihipModule_t{
        convxla::testing::LoadForHost(code).value_or(convxla::testing::HostKernel{}), current})
HIP(hipModuleGetFunction, (hipFunction_t* kernel, hipModule_t module, const char* name),
    *kernel = new ihipModuleSymbol_t{*module, name})
HIP(hipEventCreate, (hipEvent_t* event), *event = new ihipEvent_t)
HIP(hipEventDestroy, (hipEvent_t event), delete event)
HIP(hipEventRecord, (hipEvent_t event, hipStream_t), event->milliseconds = hip_double_milliseconds)
HIP(hipEventSynchronize, (hipEvent_t), )
HIP(hipEventElapsedTime, (float* milliseconds, hipEvent_t start, hipEvent_t stop),
    *milliseconds = stop->milliseconds - start->milliseconds)

// What the real MIOpen asks of rocBLAS before it lists solutions.
extern "C" int rocblas_create_handle(void** handle) { *handle = &current; return 0; }
extern "C" int rocblas_destroy_handle(void*) { return 0; }
extern "C" int rocblas_set_stream(void*, void*) { return 0; }
// clang-format on
