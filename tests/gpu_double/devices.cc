// Devices, contexts, streams and events, in the driver, the runtime and NVML.
#include <cuda_runtime_api.h>

#include <cstdio>
#include <map>
#include <utility>
#include <vector>

#include "tests/gpu_double/machine.h"

using namespace gpu_double;

struct CUevent_st {
  Mark mark;
  uint64_t time;
};

namespace {

constexpr char kName[] = "GPU double";
constexpr char kErrorText[] = "an error of the GPU double";
thread_local std::vector<CUcontext> outer_contexts;

// About an A100's, and 0 for the rest.
int AttributeOf(int attribute) {
#define HAS(name, value)              \
  {                                   \
    CU_DEVICE_ATTRIBUTE_##name, value \
  }
  static const auto* const attributes =
      new std::map<int, int>{HAS(COMPUTE_CAPABILITY_MAJOR, kComputeCapability / 10),
                             HAS(COMPUTE_CAPABILITY_MINOR, kComputeCapability % 10),
                             HAS(MULTIPROCESSOR_COUNT, kMultiprocessors),
                             HAS(WARP_SIZE, 32),
                             HAS(MAX_THREADS_PER_BLOCK, 1024),
                             HAS(MAX_THREADS_PER_MULTIPROCESSOR, 2048),
                             HAS(MAX_BLOCKS_PER_MULTIPROCESSOR, 32),
                             HAS(MAX_BLOCK_DIM_X, 1024),
                             HAS(MAX_BLOCK_DIM_Y, 1024),
                             HAS(MAX_BLOCK_DIM_Z, 64),
                             HAS(MAX_GRID_DIM_X, INT32_MAX),
                             HAS(MAX_GRID_DIM_Y, 65535),
                             HAS(MAX_GRID_DIM_Z, 65535),
                             HAS(MAX_REGISTERS_PER_BLOCK, 1 << 16),
                             HAS(MAX_REGISTERS_PER_MULTIPROCESSOR, 1 << 16),
                             HAS(MAX_SHARED_MEMORY_PER_BLOCK, 48 << 10),
                             HAS(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 163 << 10),
                             HAS(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 164 << 10),
                             HAS(L2_CACHE_SIZE, 40 << 20),
                             HAS(CLOCK_RATE, 1'400'000),
                             HAS(MEMORY_CLOCK_RATE, 1'200'000),
                             HAS(GLOBAL_MEMORY_BUS_WIDTH, 5120),
                             HAS(UNIFIED_ADDRESSING, 1),
                             HAS(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 1)};
  const auto found = attributes->find(attribute);
  return found == attributes->end() ? 0 : found->second;
}

cudaDeviceProp Properties() {
#define OF(name) AttributeOf(CU_DEVICE_ATTRIBUTE_##name)
  cudaDeviceProp p{};
  std::snprintf(p.name, sizeof p.name, kName);
  p.totalGlobalMem = kMemoryBytes;
  p.major = OF(COMPUTE_CAPABILITY_MAJOR);
  p.minor = OF(COMPUTE_CAPABILITY_MINOR);
  p.multiProcessorCount = OF(MULTIPROCESSOR_COUNT);
  p.warpSize = OF(WARP_SIZE);
  p.maxThreadsPerBlock = OF(MAX_THREADS_PER_BLOCK);
  p.maxThreadsPerMultiProcessor = OF(MAX_THREADS_PER_MULTIPROCESSOR);
  p.sharedMemPerBlock = OF(MAX_SHARED_MEMORY_PER_BLOCK);
  p.sharedMemPerMultiprocessor = OF(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
  p.regsPerBlock = p.regsPerMultiprocessor = OF(MAX_REGISTERS_PER_BLOCK);
  p.l2CacheSize = OF(L2_CACHE_SIZE);
  p.clockRate = OF(CLOCK_RATE);
  p.memoryClockRate = OF(MEMORY_CLOCK_RATE);
  p.memoryBusWidth = OF(GLOBAL_MEMORY_BUS_WIDTH);
  for (int i = 0; i < 3; ++i) {
    p.maxThreadsDim[i] = AttributeOf(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X + i);
    p.maxGridSize[i] = AttributeOf(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X + i);
  }
  return p;
}

void GivePriorities(int* least, int* most) {
  if (least) *least = 0;
  if (most) *most = -5;
}

}  // namespace

// clang-format off
DRIVER(cuInit, (unsigned), )
DRIVER(cuDriverGetVersion, (int* version), *version = kCudaVersion)
DRIVER(cuGetErrorName, (CUresult, const char** text), *text = kErrorText)
DRIVER(cuGetErrorString, (CUresult, const char** text), *text = kErrorText)
DRIVER(cuDeviceGetCount, (int* count), *count = kDevices)
DRIVER(cuDeviceGet, (CUdevice* device, int ordinal), *device = ordinal)
DRIVER(cuDeviceGetName, (char* name, int size, CUdevice), std::snprintf(name, size, kName))
DRIVER(cuDeviceGetPCIBusId, (char* id, int size, CUdevice device),
       std::snprintf(id, size, "0000:f%d:00.0", device))
DRIVER(cuDeviceTotalMem, (size_t* bytes, CUdevice), *bytes = kMemoryBytes)
DRIVER(cuDeviceCanAccessPeer, (int* can, CUdevice, CUdevice), *can = 0)
DRIVER(cuDeviceGetAttribute, (int* value, CUdevice_attribute attribute, CUdevice),
       *value = AttributeOf(attribute))

DRIVER(cuDevicePrimaryCtxGetState, (CUdevice, unsigned* flags, int* active), *flags = *active = 0)
DRIVER(cuDevicePrimaryCtxSetFlags, (CUdevice, unsigned), )
DRIVER(cuDevicePrimaryCtxRetain, (CUcontext* context, CUdevice device), *context = ContextOf(device))
DRIVER(cuDevicePrimaryCtxRelease, (CUdevice), )
DRIVER(cuCtxGetCurrent, (CUcontext* context), *context = CurrentContext())
DRIVER(cuCtxSetCurrent, (CUcontext context), CurrentContext() = context)
DRIVER(cuCtxPushCurrent, (CUcontext context),
       outer_contexts.push_back(std::exchange(CurrentContext(), context)))
DRIVER(cuCtxPopCurrent, (CUcontext* context),
       *context = std::exchange(CurrentContext(), outer_contexts.back());
       outer_contexts.pop_back())
DRIVER(cuCtxGetDevice, (CUdevice* device),
       if (!CurrentContext()) return CUDA_ERROR_INVALID_CONTEXT;
       *device = CurrentContext()->device)
DRIVER(cuCtxSynchronize, (), AwaitAll())
DRIVER(cuCtxGetStreamPriorityRange, (int* least, int* most), GivePriorities(least, most))

DRIVER(cuStreamCreate, (CUstream* stream, unsigned), *stream = NewStream())
DRIVER(cuStreamCreateWithPriority, (CUstream* stream, unsigned, int), *stream = NewStream())
DRIVER(cuStreamDestroy, (CUstream stream), Await(EndOf(stream)))
DRIVER(cuStreamGetCtx, (CUstream stream, CUcontext* context),
       if (!(*context = ContextOf(stream))) return CUDA_ERROR_INVALID_CONTEXT)
DRIVER(cuStreamQuery, (CUstream stream), Await(EndOf(stream)))
DRIVER(cuStreamSynchronize, (CUstream stream), Await(EndOf(stream)))
DRIVER(cuStreamWaitEvent, (CUstream stream, CUevent event, unsigned), EnqueueWait(stream, event->mark))
DRIVER(cuStreamIsCapturing, (CUstream, CUstreamCaptureStatus* status), *status = {})
DRIVER(cuStreamGetCaptureInfo,
       (CUstream, CUstreamCaptureStatus* status, cuuint64_t*, CUgraph*, const CUgraphNode**, size_t*),
       *status = {})
// Its caller may wait for it in ways that the double cannot see.
DRIVER(cuLaunchHostFunc, (CUstream stream, CUhostFn function, void* data),
       Await(EndOf(stream)); function(data))

DRIVER(cuEventCreate, (CUevent* event, unsigned), *event = new CUevent_st{})
DRIVER(cuEventDestroy, (CUevent event), delete event)
DRIVER(cuEventRecord, (CUevent event, CUstream stream), *event = {EndOf(stream), Clock(stream)})
DRIVER(cuEventQuery, (CUevent event), Await(event->mark))
DRIVER(cuEventSynchronize, (CUevent event), Await(event->mark))
DRIVER(cuEventElapsedTime, (float* milliseconds, CUevent start, CUevent stop),
       *milliseconds = 2.f * (stop->time - start->time))

// The real runtime cannot sit on a double, as it uses the driver's private tables.
#define RUNTIME(...) GPU_DOUBLE(cudaError_t, __VA_ARGS__)
RUNTIME(cudaRuntimeGetVersion, (int* version), *version = kCudaVersion)
RUNTIME(cudaDriverGetVersion, (int* version), *version = kCudaVersion)
RUNTIME(cudaGetLastError, (), )
RUNTIME(cudaPeekAtLastError, (), )
extern "C" const char* cudaGetErrorString(cudaError_t) { return kErrorText; }
extern "C" const char* cudaGetErrorName(cudaError_t) { return kErrorText; }
RUNTIME(cudaGetDeviceCount, (int* count), *count = kDevices)
RUNTIME(cudaGetDevice, (int* device), *device = CurrentContext() ? CurrentContext()->device : 0)
RUNTIME(cudaSetDevice, (int device), CurrentContext() = ContextOf(device))
RUNTIME(cudaStreamQuery, (cudaStream_t stream), Await(EndOf(stream)))
RUNTIME(cudaDeviceGetStreamPriorityRange, (int* least, int* most), GivePriorities(least, most))
RUNTIME(cudaDeviceGetAttribute, (int* value, cudaDeviceAttr attribute, int),
        *value = AttributeOf(attribute))
RUNTIME(cudaGetDeviceProperties, (cudaDeviceProp* properties, int), *properties = Properties())

// Without NVML, TensorFlow lists no GPU and does not say why.
constexpr int kNvmlUnsupported = 3;
GPU_DOUBLE(int, nvmlInit_v2, (), )
GPU_DOUBLE(int, nvmlShutdown, (), )
GPU_DOUBLE(int, nvmlDeviceGetHandleByPciBusId_v2, (), return kNvmlUnsupported)
GPU_DOUBLE(int, nvmlSystemGetDriverVersion, (char* text, unsigned size),
           std::snprintf(text, size, "555.42.06"))
extern "C" const char* nvmlErrorString(int) { return kErrorText; }
// clang-format on
