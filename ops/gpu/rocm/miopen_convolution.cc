#include "ops/gpu/rocm/miopen_convolution.h"

#include <algorithm>
#include <climits>

#include "ops/core/error.h"

namespace convxla::gpu::rocm {
namespace {

// Far more than apply to any one problem.
constexpr size_t kMostSolutions = 64;

// It has no 1-D convolution.
int SpatialRank(const Problem& problem) { return std::max(problem.rank, 2); }

// `shape.sizes[outer]` and `[channels]` come first, whatever the layout.
std::shared_ptr<miopenTensorDescriptor> Describe(const Problem& problem, const TensorShape& shape,
                                                 int outer, int channels, int first_spatial) {
  const int rank = SpatialRank(problem);
  std::vector<int> sizes = {static_cast<int>(shape.sizes[outer]),
                            static_cast<int>(shape.sizes[channels])};
  for (int i = 3 - rank; i < 3; ++i) sizes.push_back(shape.sizes[first_spatial + i]);
  const bool last = problem.layout == Layout::kChannelsLast;
  const miopenTensorLayout_t layout = rank == 2 ? (last ? miopenTensorNHWC : miopenTensorNCHW)
                                                : (last ? miopenTensorNDHWC : miopenTensorNCDHW);
  const miopenDataType_t type = problem.type == DType::kF32   ? miopenFloat
                                : problem.type == DType::kF16 ? miopenHalf
                                                              : miopenBFloat16;
  const Miopen& miopen = GetMiopen();
  miopenTensorDescriptor_t made;
  Check(miopen.miopenCreateTensorDescriptor(&made), "describing a tensor");
  const std::shared_ptr<miopenTensorDescriptor> tensor(made, miopen.miopenDestroyTensorDescriptor);
  Check(miopen.miopenSetNdTensorDescriptorWithLayout(made, type, layout, sizes.data(), rank + 2),
        "describing a tensor");
  return tensor;
}

}  // namespace

std::string MiopenConvolution::Refusal(const Problem& problem) {
  if (IsInteger(problem.type) || problem.type == DType::kF64)
    return "takes float32, float16 and bfloat16";
  int64_t most = std::max(
      {problem.input().elements(), problem.filter().elements(), problem.output().elements()});
  for (const Axis& axis : problem.axes)
    most = std::max({most, axis.stride, axis.dilation, axis.input + axis.pad_low + axis.pad_high});
  return most > INT_MAX ? "takes sizes and tensors below 2^31" : "";
}

MiopenConvolution::MiopenConvolution(const Problem& problem, bool deterministic)
    : kind_(problem.kind),
      input_(Describe(problem, problem.input(), 0, 4, 1)),
      filter_(Describe(problem, problem.filter(), 4, 3, 0)),
      output_(Describe(problem, problem.output(), 0, 4, 1)) {
  const int rank = SpatialRank(problem);
  std::vector<int> padding, strides, dilations;
  for (int i = 3 - rank; i < 3; ++i) {
    padding.push_back(problem.axes[i].pad_low);
    strides.push_back(problem.axes[i].stride);
    dilations.push_back(problem.axes[i].dilation);
  }
  const Miopen& miopen = GetMiopen();
  constexpr char kWhat[] = "describing a convolution";
  miopenConvolutionDescriptor_t made;
  Check(miopen.miopenCreateConvolutionDescriptor(&made), kWhat);
  convolution_.reset(made, miopen.miopenDestroyConvolutionDescriptor);
  Check(miopen.miopenInitConvolutionNdDescriptor(made, rank, padding.data(), strides.data(),
                                                 dilations.data(), miopenConvolution),
        kWhat);
  Check(miopen.miopenSetConvolutionGroupCount(made, problem.groups), kWhat);
  Check(miopen.miopenSetConvolutionAttribute(made, MIOPEN_CONVOLUTION_ATTRIB_DETERMINISTIC,
                                             deterministic),
        kWhat);
  // By default, gradients on gfx90a use an alternative float16, which is less exact.
  Check(miopen.miopenSetConvolutionAttribute(made, MIOPEN_CONVOLUTION_ATTRIB_FP16_ALT_IMPL, 0),
        kWhat);
}

std::vector<miopenConvSolution_t> MiopenConvolution::Solutions(miopenHandle_t handle) const {
  const Miopen& miopen = GetMiopen();
  const auto x = input_.get(), w = filter_.get(), y = output_.get();
  std::vector<miopenConvSolution_t> solutions(kMostSolutions);
  size_t count = 0;
  const auto list = [&](auto function, auto first, auto second, auto result) {
    Check(function(handle, first, second, convolution_.get(), result, solutions.size(), &count,
                   solutions.data()),
          "listing MIOpen's solutions");
  };
  if (kind_ == Kind::kBackwardInput) {
    list(miopen.miopenConvolutionBackwardDataGetSolution, y, w, x);
  } else if (kind_ == Kind::kBackwardFilter) {
    list(miopen.miopenConvolutionBackwardWeightsGetSolution, y, x, w);
  } else {
    list(miopen.miopenConvolutionForwardGetSolution, w, x, y);
  }
  solutions.resize(count);
  return solutions;
}

void MiopenConvolution::Run(miopenHandle_t handle, const miopenConvSolution_t& solution,
                            const Operands& operands, void* workspace) const {
  const Miopen& miopen = GetMiopen();
  const std::pair x(input_.get(), operands.input), w(filter_.get(), operands.filter),
      y(output_.get(), operands.output);
  const auto run = [&](auto function, auto a, auto b, auto result) {
    Check(function(handle, a.first, a.second, b.first, b.second, convolution_.get(), result.first,
                   result.second, solution.workspace_size ? workspace : nullptr,
                   solution.workspace_size, solution.solution_id),
          "running MIOpen's solution");
  };
  if (kind_ == Kind::kBackwardInput) {
    run(miopen.miopenConvolutionBackwardDataImmediate, y, w, x);
  } else if (kind_ == Kind::kBackwardFilter) {
    run(miopen.miopenConvolutionBackwardWeightsImmediate, y, x, w);
  } else {
    run(miopen.miopenConvolutionForwardImmediate, w, x, y);
  }
}

}  // namespace convxla::gpu::rocm
