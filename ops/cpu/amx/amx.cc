#include "ops/cpu/algorithms.h"
#include "ops/cpu/amx/amx_filter_job.h"
#include "ops/cpu/amx/amx_job.h"
#include "ops/cpu/direct/direct_filter_job.h"
#include "ops/cpu/direct/direct_job.h"
#include "ops/cpu/direct/repaired_jobs.h"

namespace convxla::cpu {
namespace {

const AmxKernels& KernelsFor(DType type) {
  const Kernels& all = ActiveKernels();
  return type == DType::kF32 ? all.amx_f32 : type == DType::kI8 ? all.amx_i8 : all.amx_bf16;
}

template <class Job, class RepairJob>
std::unique_ptr<Executable> CompileJobs(const Problem& problem, const Resources& resources) {
  const AmxKernels* const kernels = &KernelsFor(problem.type);
  if (kernels->parts == 1) return std::make_unique<Jobs<Job>>(problem, resources, kernels);
  // The parts of an infinity are NaN, so every sum that is NaN is in doubt.
  return std::make_unique<RepairedJobs<Job, RepairJob>>(problem, resources, kernels);
}

class AmxAlgorithm : public Algorithm {
 public:
  using Algorithm::Algorithm;

  std::string Refusal(const Problem& problem, const Resources&) const override {
    const DType type = problem.type;
    if (!KernelsFor(type).multiply) return "needs AMX";
    if (type != DType::kF32 && type != DType::kBF16 && type != DType::kI8)
      return "takes only float32, bfloat16 and int8";
    if (problem.result().type == DType::kI32) return "gives no int32 result";
    // Except in a filter gradient, a sum stays in its tile from end to end.
    if (problem.kind != Kind::kBackwardFilter && problem.sum_length() > kLongestAccurateSum)
      return "is not accurate enough for so long a sum";
    return "";
  }

  std::unique_ptr<Executable> Compile(const Problem& problem,
                                      const Resources& resources) const override {
    if (problem.kind == Kind::kBackwardFilter)
      return CompileJobs<AmxFilterJob, DirectFilterJob>(problem, resources);
    return CompileJobs<AmxJob, DirectJob>(problem, resources);
  }
};

}  // namespace

std::shared_ptr<const Algorithm> Amx(bool matrix_product) {
  Algorithm::Traits traits{matrix_product ? "gemm_amx" : "direct_amx"};
  traits.matrix_product = matrix_product;
  traits.rounds_floats_to_int8 = false;
  if (!matrix_product) traits.layout = Layout::kChannelsLast;
  return std::make_shared<AmxAlgorithm>(traits);
}

}  // namespace convxla::cpu
