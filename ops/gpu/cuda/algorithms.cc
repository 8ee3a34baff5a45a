#include "ops/gpu/cuda/algorithms.h"

#include <climits>

#include "ops/gpu/cuda/cudnn_graph.h"
#include "ops/gpu/cuda/gpu.h"
#include "ops/plan/matrix_product.h"

namespace convxla::gpu::cuda {
namespace {

class CublasAlgorithm : public Algorithm {
 public:
  using Algorithm::Algorithm;

  std::string Refusal(const Problem& problem, const Resources&) const override {
    if (IsInteger(problem.type)) return "takes only float types";
    const int64_t longest =
        std::max({problem.output_pixels(), problem.in_channels, problem.out_channels});
    return longest > INT_MAX ? "takes matrices of fewer than 2^31 rows and columns" : "";
  }

  bool IsPlain(const Problem&) const override { return true; }

  std::unique_ptr<Executable> Compile(const Problem& problem,
                                      const Resources& resources) const override {
    return MakeExecutable({/*cost=*/1}, [=](const Operands& operands, void*, Device& device) {
      Run(problem, resources, operands, device);
    });
  }

 private:
  static void Run(const Problem& problem, const Resources& resources, const Operands& operands,
                  Device& device) {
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
    dynamic_cast<GpuStream&>(device).WithHandles([&](cudnnHandle_t, cublasHandle_t handle) {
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

class CudnnAlgorithm : public Algorithm {
 public:
  CudnnAlgorithm(CudnnEngines& engines, const EngineChoice& choice)
      : Algorithm(choice.traits()), engines_(engines), choice_(choice) {}

  std::string Refusal(const Problem& problem, const Resources& resources) const override {
    const std::string refusal = ChoiceRefusal(problem, resources, choice_);
    return refusal.empty() ? PlanFor(problem)->refusal : refusal;
  }

  // The wrong results and crashes that are known came with asymmetric padding or a fused graph.
  bool IsPlain(const Problem& problem) const override {
    return !choice_.transform && (choice_.unfused || problem.kind != Kind::kFused) &&
           !HasAsymmetricPadding(problem);
  }

  std::unique_ptr<Executable> Compile(const Problem& problem, const Resources&) const override {
    const auto plan = PlanFor(problem);
    const auto run = [=](const Operands& operands, void* scratch, Device& device) {
      const Descriptor pack =
          BuildVariantPack(problem, operands, plan->workspace_bytes ? scratch : nullptr);
      dynamic_cast<GpuStream&>(device).WithHandles([&](cudnnHandle_t handle, cublasHandle_t) {
        Check(GetCudnn().cudnnBackendExecute(handle, plan->descriptor.value().get(), pack.get()),
              "cudnnBackendExecute");
      });
    };
    return MakeExecutable({/*cost=*/1, plan->workspace_bytes}, run);
  }

 private:
  std::shared_ptr<const ExecutionPlan> PlanFor(const Problem& problem) const {
    return engines_.PlanFor(problem, choice_, name());
  }

  CudnnEngines& engines_;
  EngineChoice choice_;
};

AlgorithmList BeforeCudnn(const DeviceDescription& device) {
  Algorithm::Traits cublas{"cublas"};
  cublas.matrix_product = true;
  cublas.fuses_epilogue = false;
  AlgorithmList list = DepthwiseAlgorithms(device);
  list.push_back(std::make_shared<CublasAlgorithm>(cublas));
  return list;
}

AlgorithmList AfterCudnn(const DeviceDescription& device) {
  AlgorithmList list = ImplicitGemmAlgorithms(device);
  list.push_back(NaiveAlgorithm());
  return list;
}

}  // namespace

std::vector<std::string> AlgorithmNames() {
  std::vector<std::string> names;
  for (const AlgorithmList& list : {BeforeCudnn({}), AfterCudnn({})}) {
    for (const auto& algorithm : list) names.push_back(algorithm->name());
  }
  return names;
}

Catalog::Catalog(const DeviceDescription& device, CudnnEngines& engines)
    : engines_(engines), before_cudnn_(BeforeCudnn(device)), after_cudnn_(AfterCudnn(device)) {
  for (const AlgorithmList& list : {before_cudnn_, after_cudnn_}) {
    for (const auto& algorithm : list) by_name_[algorithm->name()] = algorithm;
  }
}

AlgorithmList Catalog::Algorithms(const Problem& problem, const Resources& resources) {
  AlgorithmList algorithms = before_cudnn_;
  for (const EngineChoice& choice : engines_.Choices(problem, resources))
    algorithms.push_back(Find(choice.traits().name));
  algorithms.insert(algorithms.end(), after_cudnn_.begin(), after_cudnn_.end());
  return algorithms;
}

std::shared_ptr<const Algorithm> Catalog::Find(const std::string& name) {
  const std::lock_guard<std::mutex> lock(mutex_);
  if (const auto found = by_name_.find(name); found != by_name_.end()) return found->second;
  const auto choice = EngineChoice::FromName(name);
  if (!choice) return nullptr;
  return by_name_[name] = std::make_shared<CudnnAlgorithm>(engines_, *choice);
}

}  // namespace convxla::gpu::cuda
