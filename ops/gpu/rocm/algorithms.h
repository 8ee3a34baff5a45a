#ifndef OPS_GPU_ROCM_ALGORITHMS_H_
#define OPS_GPU_ROCM_ALGORITHMS_H_

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "ops/core/recent_map.h"
#include "ops/gpu/algorithms/algorithms.h"
#include "ops/gpu/rocm/miopen_convolution.h"
#include "ops/gpu/runtime/shared_table.h"

namespace convxla::gpu::rocm {

// The Device is also one of these.
class MiopenStream {
 public:
  virtual ~MiopenStream() = default;
  virtual void WithHandle(const std::function<void(miopenHandle_t)>& body) = 0;
};

// Those that are not MIOpen's solutions. It needs no GPU and no library.
std::vector<std::string> AlgorithmNames();

// A GPU's algorithms: MIOpen's solutions and our portable kernels. Any thread may call it.
class Catalog {
 public:
  // The handle is for this alone, so that a launch never waits for planning.
  Catalog(const DeviceDescription& device, miopenHandle_t handle);

  // As Device has them. The first that applies is the choice when nothing is timed.
  AlgorithmList Algorithms(const Problem& problem);
  std::shared_ptr<const Algorithm> Find(const std::string& name);

 private:
  class MiopenAlgorithm;
  struct Solution {
    std::string name;
    MiopenConvolution convolution;
    miopenConvSolution_t listed;
  };

  // For a problem that is lowered already.
  std::vector<Solution> SolutionsFor(const Problem& problem);

  const DeviceDescription& device_;
  const AlgorithmList depthwise_;
  const std::shared_ptr<const Algorithm> naive_ = NaiveAlgorithm();
  SharedTable<std::shared_ptr<const Algorithm>> of_miopen_;
  std::mutex mutex_;  // For the rest.
  miopenHandle_t handle_;
  RecentMap<std::string, std::vector<Solution>> solutions_{256};
};

}  // namespace convxla::gpu::rocm

#endif  // OPS_GPU_ROCM_ALGORITHMS_H_
