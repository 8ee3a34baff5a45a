#ifndef OPS_GPU_CUDA_ALGORITHMS_H_
#define OPS_GPU_CUDA_ALGORITHMS_H_

#include <memory>
#include <mutex>
#include <unordered_map>

#include "ops/gpu/algorithms/algorithms.h"
#include "ops/gpu/cuda/cudnn_engines.h"

namespace convxla::gpu::cuda {

// Those that are not cuDNN's engines. It needs no GPU and no library.
std::vector<std::string> AlgorithmNames();

// A GPU's algorithms: cuBLAS, cuDNN's engines and our own. They run on a Device that is also a
// GpuStream. Any thread may call it.
class Catalog {
 public:
  Catalog(const DeviceDescription& device, CudnnEngines& engines);

  // As Device has them. The first that applies is the choice when nothing is timed.
  AlgorithmList Algorithms(const Problem& problem, const Resources& resources);
  std::shared_ptr<const Algorithm> Find(const std::string& name);

 private:
  CudnnEngines& engines_;
  AlgorithmList before_cudnn_, after_cudnn_;
  std::mutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<const Algorithm>> by_name_;
};

}  // namespace convxla::gpu::cuda

#endif  // OPS_GPU_CUDA_ALGORITHMS_H_
