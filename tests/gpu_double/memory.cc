// Allocating, copying and filling.
#include <cuda_runtime_api.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "tests/gpu_double/machine.h"

using namespace gpu_double;

namespace {

void* Pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

CUresult Allocate(CUdeviceptr* address, size_t bytes) {
  if (!CurrentContext()) return CUDA_ERROR_INVALID_CONTEXT;
  if (bytes > FreeBytes(CurrentContext()->device)) return CUDA_ERROR_OUT_OF_MEMORY;
  *address = reinterpret_cast<CUdeviceptr>(Reserve(bytes));
  Map(Pointer(*address), bytes, CurrentContext()->device);
  return CUDA_SUCCESS;
}

// The addresses are never used again, so that whatever still has them faults.
void Free(void* data) { madvise(data, Unmap(data), MADV_DONTNEED); }

void Copy(CUstream stream, void* to, const void* from, size_t bytes) {
  if (bytes > 0) Enqueue(stream, [=] { std::memmove(to, from, bytes); }, /*copies=*/true);
}

// As the driver does with pageable memory, it reads the source at once.
void Upload(CUstream stream, CUdeviceptr to, const void* from, size_t bytes) {
  RequireOnDevice(Pointer(to), bytes, "an upload's target");
  const std::vector<char> staged(static_cast<const char*>(from),
                                 static_cast<const char*>(from) + bytes);
  Enqueue(
      stream, [=] { std::copy(staged.begin(), staged.end(), static_cast<char*>(Pointer(to))); },
      /*copies=*/true);
}

void Download(CUstream stream, void* to, CUdeviceptr from, size_t bytes) {
  RequireOnDevice(Pointer(from), bytes, "a download's source");
  Copy(stream, to, Pointer(from), bytes);
}

void CopyOnDevices(CUstream stream, CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  RequireOnDevice(Pointer(to), bytes, "a copy's target");
  Download(stream, Pointer(to), from, bytes);
}

template <class T>
void Fill(CUstream stream, CUdeviceptr to, T value, size_t count) {
  RequireOnDevice(Pointer(to), count * sizeof value, "what is filled");
  Enqueue(stream, [=] { std::fill_n(static_cast<T*>(Pointer(to)), count, value); });
}

void Finish() { Await(EndOf(nullptr)); }

CUresult Describe(void* value, CUpointer_attribute attribute, int device) {
  if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) {
    *static_cast<unsigned*>(value) = device < 0 ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
  } else if (attribute == CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES) {
    *static_cast<unsigned*>(value) = 0;
  } else if (attribute == CU_POINTER_ATTRIBUTE_CONTEXT && device >= 0) {
    *static_cast<CUcontext*>(value) = ContextOf(device);
  } else if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL && device >= 0) {
    *static_cast<int*>(value) = device;
  } else {
    return CUDA_ERROR_INVALID_VALUE;
  }
  return CUDA_SUCCESS;
}

}  // namespace

// clang-format off
DRIVER(cuMemGetInfo, (size_t* left, size_t* total),
       if (!CurrentContext()) return CUDA_ERROR_INVALID_CONTEXT;
       *left = FreeBytes(CurrentContext()->device); *total = kMemoryBytes)
DRIVER(cuMemAlloc, (CUdeviceptr* address, size_t bytes), return Allocate(address, bytes))
DRIVER(cuMemFree, (CUdeviceptr address), AwaitAll(); Free(Pointer(address)))
DRIVER(cuMemPoolCreate, (CUmemoryPool* pool, const CUmemPoolProps*), *pool = nullptr)
DRIVER(cuMemPoolSetAttribute, (CUmemoryPool, CUmemPool_attribute, void*), )
DRIVER(cuMemAllocFromPoolAsync, (CUdeviceptr* address, size_t bytes, CUmemoryPool, CUstream),
       return Allocate(address, bytes))
DRIVER(cuMemFreeAsync, (CUdeviceptr address, CUstream stream),
       Enqueue(stream, [=] { Free(Pointer(address)); }))
DRIVER(cuPointerGetAttribute, (void* value, CUpointer_attribute attribute, CUdeviceptr address),
       return Describe(value, attribute, DeviceOf(Pointer(address))))

// TensorFlow allocates with these. A handle is its GPU's number, plus one.
DRIVER(cuMemGetAllocationGranularity,
       (size_t* bytes, const CUmemAllocationProp*, CUmemAllocationGranularity_flags), *bytes = 4096)
DRIVER(cuMemCreate,
       (CUmemGenericAllocationHandle* handle, size_t bytes, const CUmemAllocationProp* properties,
        unsigned long long),
       if (bytes > FreeBytes(properties->location.id)) return CUDA_ERROR_OUT_OF_MEMORY;
       *handle = properties->location.id + 1)
DRIVER(cuMemRelease, (CUmemGenericAllocationHandle), )
DRIVER(cuMemAddressReserve,
       (CUdeviceptr* address, size_t bytes, size_t, CUdeviceptr, unsigned long long),
       *address = reinterpret_cast<CUdeviceptr>(Reserve(bytes)))
DRIVER(cuMemAddressFree, (CUdeviceptr address, size_t bytes), munmap(Pointer(address), bytes))
DRIVER(cuMemMap,
       (CUdeviceptr address, size_t bytes, size_t, CUmemGenericAllocationHandle handle,
        unsigned long long),
       if (!Map(Pointer(address), bytes, handle - 1)) return CUDA_ERROR_OUT_OF_MEMORY)
DRIVER(cuMemUnmap, (CUdeviceptr address, size_t), AwaitAll(); Free(Pointer(address)))
DRIVER(cuMemSetAccess, (CUdeviceptr, size_t, const CUmemAccessDesc*, size_t), )

DRIVER(cuMemHostAlloc, (void** data, size_t bytes, unsigned),
       if (posix_memalign(data, 4096, bytes)) return CUDA_ERROR_OUT_OF_MEMORY)
DRIVER(cuMemFreeHost, (void* data), AwaitAll(); std::free(data))
DRIVER(cuMemHostRegister, (void*, size_t, unsigned), )
DRIVER(cuMemHostUnregister, (void*), )

DRIVER(cuMemcpyHtoDAsync, (CUdeviceptr to, const void* from, size_t bytes, CUstream stream),
       Upload(stream, to, from, bytes))
DRIVER(cuMemcpyDtoHAsync, (void* to, CUdeviceptr from, size_t bytes, CUstream stream),
       Download(stream, to, from, bytes))
DRIVER(cuMemcpyDtoDAsync, (CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream),
       CopyOnDevices(stream, to, from, bytes))
DRIVER(cuMemcpyPeerAsync,
       (CUdeviceptr to, CUcontext, CUdeviceptr from, CUcontext, size_t bytes, CUstream stream),
       CopyOnDevices(stream, to, from, bytes))
DRIVER(cuMemcpyHtoD, (CUdeviceptr to, const void* from, size_t bytes),
       Upload(nullptr, to, from, bytes); Finish())
DRIVER(cuMemcpyDtoH, (void* to, CUdeviceptr from, size_t bytes),
       Download(nullptr, to, from, bytes); Finish())
DRIVER(cuMemsetD8, (CUdeviceptr to, unsigned char value, size_t count),
       Fill(nullptr, to, value, count); Finish())
DRIVER(cuMemsetD32, (CUdeviceptr to, unsigned value, size_t count),
       Fill(nullptr, to, value, count); Finish())
DRIVER(cuMemsetD8Async, (CUdeviceptr to, unsigned char value, size_t count, CUstream stream),
       Fill(stream, to, value, count))
DRIVER(cuMemsetD32Async, (CUdeviceptr to, unsigned value, size_t count, CUstream stream),
       Fill(stream, to, value, count))

GPU_DOUBLE(cudaError_t, cudaFree, (void* data), AwaitAll(); if (data) Free(data))
GPU_DOUBLE(cudaError_t, cudaMemsetAsync, (void* to, int value, size_t bytes, cudaStream_t stream),
           Fill<unsigned char>(stream, reinterpret_cast<CUdeviceptr>(to), value, bytes))
GPU_DOUBLE(cudaError_t, cudaMemcpyAsync,
           (void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t stream),
           if (DeviceOf(from) >= 0) Copy(stream, to, from, bytes);
           else Upload(stream, reinterpret_cast<CUdeviceptr>(to), from, bytes))
// clang-format on
