#include "ops/cpu/algorithms.h"
#include "ops/cpu/direct/direct_filter_job.h"
#include "ops/cpu/direct/direct_job.h"
#include "ops/cpu/instruction_set.h"
#include "ops/cpu/product.h"

namespace convxla::cpu {
namespace {

std::unique_ptr<Executable> CompileJobs(const Problem& problem, const Resources& resources,
                                        const ProductKernels& kernels, bool second_tile) {
  if (problem.kind == Kind::kBackwardFilter)
    return std::make_unique<Jobs<DirectFilterJob>>(problem, resources, &kernels, second_tile);
  return std::make_unique<Jobs<DirectJob>>(problem, resources, &kernels, second_tile);
}

// On dot products of pairs. A filter gradient pairs each image of the batch's first half with one
// of the second, so its job sees half the batch.
class PairedAlgorithm : public Algorithm {
 public:
  using Algorithm::Algorithm;

  std::string Refusal(const Problem& problem, const Resources&) const override {
    if (problem.type != DType::kBF16) return "takes only bfloat16";
    const bool is_odd = problem.kind == Kind::kBackwardFilter && problem.batch % 2;
    return is_odd ? "takes the filter gradient of an even batch" : "";
  }

  std::unique_ptr<Executable> Compile(const Problem& problem,
                                      const Resources& resources) const override {
    if (problem.kind != Kind::kBackwardFilter)
      return CompileJobs(problem, resources, ActiveKernels().bf16_channels, false);
    Problem half = problem;
    half.batch /= 2;
    return CompileJobs(half, resources, ActiveKernels().bf16_images, false);
  }
};

class DirectAlgorithm : public Algorithm {
 public:
  DirectAlgorithm(Traits traits, bool second_tile)
      : Algorithm(std::move(traits)), second_tile_(second_tile) {}

  std::string Refusal(const Problem& problem, const Resources&) const override {
    if (!second_tile_) return "";
    const bool pointwise =
        problem.taps() == 1 && problem.groups == 1 &&
        problem.input().elements() == problem.output_pixels() * problem.in_channels;
    if (pointwise && !traits().matrix_product) return "leaves matrix products to gemm_2";
    const ProductKernels& kernels = ProductKernelsFor(problem.type);
    const int64_t columns = problem.kind == Kind::kBackwardInput ? problem.group_in_channels()
                                                                 : problem.group_out_channels();
    const bool differs = Panels(columns, kernels).block != Panels(columns, kernels, true).block;
    return differs ? "" : "has no other tile for this type and so many channels";
  }

  std::unique_ptr<Executable> Compile(const Problem& problem,
                                      const Resources& resources) const override {
    return CompileJobs(problem, resources, ProductKernelsFor(problem.type), second_tile_);
  }

 private:
  bool second_tile_;
};

}  // namespace

std::unique_ptr<Executable> CompileDirect(const Problem& problem, const Resources& resources) {
  return CompileJobs(problem, resources, ProductKernelsFor(problem.type), /*second_tile=*/false);
}

// On one row of pixels with one tap, the direct algorithm is a plain blocked GEMM.
std::shared_ptr<const Algorithm> Gemm(bool second_tile) {
  Algorithm::Traits traits{second_tile ? "gemm_2" : "gemm"};
  traits.matrix_product = true;
  return std::make_shared<DirectAlgorithm>(traits, second_tile);
}

std::shared_ptr<const Algorithm> Direct(bool second_tile) {
  Algorithm::Traits traits{second_tile ? "direct_2" : "direct"};
  traits.layout = Layout::kChannelsLast;
  traits.layout_optional = !second_tile;
  return std::make_shared<DirectAlgorithm>(traits, second_tile);
}

std::shared_ptr<const Algorithm> Paired(bool matrix_product) {
  Algorithm::Traits traits{matrix_product ? "gemm_bf16" : "direct_bf16"};
  traits.matrix_product = matrix_product;
  if (!matrix_product) traits.layout = Layout::kChannelsLast;
  return std::make_shared<PairedAlgorithm>(traits);
}

}  // namespace convxla::cpu
