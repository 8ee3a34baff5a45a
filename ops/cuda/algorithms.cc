#include "ops/cuda/algorithms.h"

#include <climits>

#include "ops/cuda/cudnn_graph.h"
#include "ops/cuda/kernel_arguments.h"
#include "ops/launch/matrix_product.h"

namespace convxla::cuda {
namespace {

// With equal costs, the picker keeps the order that the device lists them in.
class GpuAlgorithm : public Algorithm {
 public:
  GpuAlgorithm(Traits traits, Gpu& gpu, CUstream stream)
      : Algorithm(std::move(traits)), gpu_(gpu), stream_(stream) {}
  int64_t ScratchBytes(const Problem&, const Resources&) const override { return 0; }
  double Cost(const Problem&, const Resources&) const override { return 1; }

 protected:
  Gpu& gpu_;
  CUstream stream_;
};

class CublasAlgorithm : public GpuAlgorithm {
 public:
  using GpuAlgorithm::GpuAlgorithm;

  std::string Refusal(const Problem& problem, const Resources&) const override {
    if (IsInteger(problem.type)) return "takes only float types";
    const int64_t longest =
        std::max({problem.output_pixels(), problem.in_channels, problem.out_channels});
    return longest > INT_MAX ? "takes matrices of fewer than 2^31 rows and columns" : "";
  }

  void Run(const Problem& problem, const Resources& resources, const Operands& operands, void*,
           Device&) const override {
    constexpr cudaDataType kTypes[] = {CUDA_R_32F, CUDA_R_64F, CUDA_R_16F, CUDA_R_16BF};
    const cudaDataType type = kTypes[static_cast<int>(problem.type)];
    const bool wide = problem.type == DType::kF64,
               tf32 = problem.type == DType::kF32 && resources.tensor_cores;
    const double doubles[] = {1, 0};
    const float floats[] = {1, 0};
    const auto scalar = [&](int i) {
      return wide ? static_cast<const void*>(&doubles[i]) : &floats[i];
    };
    const auto operation = [](bool transpose) { return transpose ? CUBLAS_OP_T : CUBLAS_OP_N; };
    const ColumnMajorGemm g = GemmArguments(problem, operands);
    gpu_.WithHandles(stream_, [&](cudnnHandle_t, cublasHandle_t handle) {
      Check(GetCublas().cublasGemmEx(handle, operation(g.transpose_a), operation(g.transpose_b),
                                     g.m, g.n, g.k, scalar(0), g.a, type, g.lda, g.b, type, g.ldb,
                                     scalar(1), g.result, type, g.ldc,
                                     wide   ? CUBLAS_COMPUTE_64F
                                     : tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                            : CUBLAS_COMPUTE_32F,
                                     CUBLAS_GEMM_DEFAULT),
            "cublasGemmEx");
    });
  }
};

class CudnnAlgorithm : public GpuAlgorithm {
 public:
  CudnnAlgorithm(Gpu& gpu, CUstream stream, const EngineChoice& choice)
      : GpuAlgorithm(choice.traits(), gpu, stream), choice_(choice) {}

  std::string Refusal(const Problem& problem, const Resources& resources) const override {
    const std::string refusal = ChoiceRefusal(problem, resources, choice_);
    return refusal.empty() ? gpu_.engines().PlanFor(problem, choice_)->refusal : refusal;
  }
  int64_t ScratchBytes(const Problem& problem, const Resources&) const override {
    return gpu_.engines().PlanFor(problem, choice_)->workspace_bytes;
  }
  void Run(const Problem& problem, const Resources&, const Operands& operands, void* scratch,
           Device&) const override {
    const auto plan = gpu_.engines().PlanFor(problem, choice_);
    const Descriptor pack =
        BuildVariantPack(problem, operands, plan->workspace_bytes ? scratch : nullptr);
    gpu_.WithHandles(stream_, [&](cudnnHandle_t handle, cublasHandle_t) {
      Check(GetCudnn().cudnnBackendExecute(handle, plan->descriptor.value().get(), pack.get()),
            "cudnnBackendExecute");
    });
  }

 private:
  EngineChoice choice_;
};

class NaiveAlgorithm : public GpuAlgorithm {
 public:
  using GpuAlgorithm::GpuAlgorithm;

  std::string Refusal(const Problem& problem, const Resources&) const override {
    return problem.type == DType::kI32 ? "there is no int32 convolution for GPUs" : "";
  }
  double Cost(const Problem&, const Resources&) const override { return 100; }
  void Run(const Problem& problem, const Resources&, const Operands& operands, void*,
           Device&) const override {
    gpu_.Launch(stream_, ArgumentsOfConvolution(problem, operands));
  }
};

}  // namespace

std::shared_ptr<const Algorithm> CublasGemm(Gpu& gpu, CUstream stream) {
  Algorithm::Traits traits{"cublas"};
  traits.matrix_product = true;
  traits.fuses_epilogue = false;
  return std::make_shared<CublasAlgorithm>(traits, gpu, stream);
}

std::shared_ptr<const Algorithm> CudnnEngine(Gpu& gpu, CUstream stream,
                                             const EngineChoice& choice) {
  return std::make_shared<CudnnAlgorithm>(gpu, stream, choice);
}

std::shared_ptr<const Algorithm> Naive(Gpu& gpu, CUstream stream) {
  Algorithm::Traits traits{"naive"};
  traits.any_type = true;
  return std::make_shared<NaiveAlgorithm>(traits, gpu, stream);
}

}  // namespace convxla::cuda
