#ifndef OPS_GPU_CUDA_GPU_H_
#define OPS_GPU_CUDA_GPU_H_

#include <map>
#include <mutex>

#include "ops/gpu/algorithms/kernel_queue.h"
#include "ops/gpu/cuda/algorithms.h"
#include "ops/gpu/runtime/shared_table.h"

namespace convxla::gpu::cuda {

// What is kept for a CUDA context for the life of the process.
class Gpu {
 public:
  // That of the current context.
  static Gpu& Current();

  const DeviceDescription& description() const { return description_; }
  Catalog& catalog() { return catalog_; }

  // A handle is for one thread at a time, and its own workspace for one stream, so each stream has
  // its own. The lock is held only while work is queued.
  template <class Body>
  void WithHandles(CUstream stream, Body body) {
    const std::lock_guard<std::mutex> lock(launch_mutex_);
    const Handles& handles = HandlesOf(stream);
    body(handles.cudnn, handles.cublas);
  }

  // Compiles the kernel on first use.
  void Launch(CUstream stream, const KernelCall& call);
  // For callers that have no allocator.
  CUmemoryPool MemoryPool();

 private:
  struct Handles {
    cudnnHandle_t cudnn;
    cublasHandle_t cublas;
  };

  Gpu();
  const Handles& HandlesOf(CUstream stream);
  CUfunction Load(const KernelCall& call);

  DeviceDescription description_;
  std::mutex planning_mutex_, launch_mutex_;
  CudnnEngines engines_;  // With a handle of its own, so that a launch never waits for planning.
  std::map<CUstream, Handles> handles_;
  Catalog catalog_;
  SharedTable<CUfunction> kernels_;
  std::once_flag pool_made_;
  CUmemoryPool pool_ = nullptr;
};

// The Device is also one of these.
class GpuStream {
 public:
  // On the current context.
  explicit GpuStream(CUstream stream) : gpu_(Gpu::Current()), stream_(stream) {}
  virtual ~GpuStream() = default;

  template <class Body>
  void WithHandles(Body body) {
    gpu_.WithHandles(stream_, body);
  }

 protected:
  Gpu& gpu_;
  CUstream stream_;
};

// A GPU as the launcher and tuning files know it.
DeviceDescription Describe(CUdevice device);

}  // namespace convxla::gpu::cuda

#endif  // OPS_GPU_CUDA_GPU_H_
