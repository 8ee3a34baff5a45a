#ifndef OPS_GPU_ROCM_MIOPEN_CONVOLUTION_H_
#define OPS_GPU_ROCM_MIOPEN_CONVOLUTION_H_

#include <memory>
#include <string>
#include <vector>

#include "ops/core/problem.h"
#include "ops/gpu/rocm/libraries.h"

namespace convxla::gpu::rocm {

// A problem in MIOpen's terms. It has no epilogue, symmetric padding and an output-major filter.
class MiopenConvolution {
 public:
  // Why a problem cannot be described, or "".
  static std::string Refusal(const Problem& problem);

  // If `deterministic`, MIOpen lists and runs only what is.
  MiopenConvolution(const Problem& problem, bool deterministic);

  // The best first, by MIOpen's own estimate. It compiles and runs nothing.
  std::vector<miopenConvSolution_t> Solutions(miopenHandle_t handle) const;
  // The handle compiles a solution on its first use.
  void Run(miopenHandle_t handle, const miopenConvSolution_t& solution, const Operands& operands,
           void* workspace) const;

 private:
  Kind kind_;
  std::shared_ptr<miopenTensorDescriptor> input_, filter_, output_;
  std::shared_ptr<miopenConvolutionDescriptor> convolution_;
};

}  // namespace convxla::gpu::rocm

#endif  // OPS_GPU_ROCM_MIOPEN_CONVOLUTION_H_
