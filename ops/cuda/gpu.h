#ifndef OPS_CUDA_GPU_H_
#define OPS_CUDA_GPU_H_

#include <map>
#include <mutex>

#include "ops/cuda/cudnn_engines.h"
#include "ops/cuda/device_kernels.h"

namespace convxla::cuda {

// What is kept for a CUDA context for the life of the process.
class Gpu {
 public:
  // That of the current context.
  static Gpu& Current();

  const DeviceDescription& description() const { return description_; }
  CudnnEngines& engines() { return engines_; }

  // A handle is for one thread at a time, and its own workspace for one stream, so each stream has
  // its own. The lock is held only while work is queued.
  template <class Body>
  void WithHandles(CUstream stream, Body body) {
    const std::lock_guard<std::mutex> lock(launch_mutex_);
    const Handles& handles = HandlesOf(stream);
    body(handles.cudnn, handles.cublas);
  }

  void Launch(CUstream stream, const kernels::CopyArguments& arguments) const {
    Launch(stream, copy_, arguments.count, &arguments);
  }
  void Launch(CUstream stream, const kernels::EpilogueArguments& arguments) const {
    Launch(stream, epilogue_, arguments.count, &arguments);
  }
  void Launch(CUstream stream, const kernels::ConvolutionArguments& arguments) const {
    Launch(stream, convolution_, arguments.count, &arguments);
  }
  void Launch(CUstream stream, const kernels::ScanArguments& arguments) const {
    Launch(stream, scan_, arguments.count, &arguments);
  }

 private:
  struct Handles {
    cudnnHandle_t cudnn;
    cublasHandle_t cublas;
  };

  Gpu();
  const Handles& HandlesOf(CUstream stream);
  void Launch(CUstream stream, CUfunction kernel, int64_t count, const void* arguments) const;

  DeviceDescription description_;
  std::mutex planning_mutex_, launch_mutex_;
  CudnnEngines engines_;  // With a handle of its own, so that a launch never waits for planning.
  std::map<CUstream, Handles> handles_;
  CUfunction copy_, epilogue_, convolution_, scan_;
};

// A GPU as the launcher and tuning files know it.
DeviceDescription Describe(CUdevice device);

}  // namespace convxla::cuda

#endif  // OPS_CUDA_GPU_H_
