#ifndef OPS_GPU_ROCM_GPU_H_
#define OPS_GPU_ROCM_GPU_H_

#include <functional>
#include <map>
#include <mutex>

#include "ops/gpu/algorithms/kernel_queue.h"
#include "ops/gpu/rocm/algorithms.h"

namespace convxla::gpu::rocm {

// What is kept for a GPU for the life of the process. It must be the thread's current one.
class Gpu {
 public:
  static Gpu& Of(int ordinal);

  const DeviceDescription& description() const { return description_; }
  Catalog& catalog() { return catalog_; }

  // A handle is for one stream, and for one thread at a time.
  void WithHandle(hipStream_t stream, const std::function<void(miopenHandle_t)>& body);
  // Compiles the kernel on first use.
  void Launch(hipStream_t stream, const KernelCall& call);

 private:
  struct Handle {
    std::mutex mutex;
    miopenHandle_t miopen = nullptr;
  };

  Gpu(int ordinal, const hipDeviceProp_t& properties);
  hipFunction_t Load(const KernelCall& call) const;

  const std::string architecture_;
  const DeviceDescription description_;
  Catalog catalog_;
  SharedTable<hipFunction_t> kernels_;
  std::mutex handles_mutex_;
  std::map<hipStream_t, Handle> handles_;
};

// As tuning files know the first GPU.
std::string FirstGpusName();

}  // namespace convxla::gpu::rocm

#endif  // OPS_GPU_ROCM_GPU_H_
