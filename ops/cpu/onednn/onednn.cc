// oneDNN's convolution as one more candidate, with our epilogue after it.
#include <atomic>

#include "ops/core/error.h"
#include "ops/cpu/algorithms.h"
#include "ops/cpu/onednn/primitives.h"

namespace convxla::cpu {
namespace {

using onednn::Operation;

bool Contains(const std::string& text, const char* part) { return text.find(part) != text.npos; }

// By the exponent's bits, in blocks of a size that the compiler vectorises.
template <class Bits>
bool AllFinite(const Bits* data, Range range, Bits exponent) {
  constexpr int kBlock = 32;
  Bits found = 0;
  int64_t i = range.begin;
  for (; i + kBlock <= range.end(); i += kBlock) {
    for (int j = 0; j < kBlock; ++j) found |= (data[i + j] & exponent) == exponent;
  }
  for (; i < range.end(); ++i) found |= (data[i] & exponent) == exponent;
  return !found;
}

// The type that the convolution writes: an epilogue starts from float32.
DType SumsType(const Problem& problem) {
  return problem.kind == Kind::kFused ? DType::kF32 : problem.type;
}

// oneDNN skips padding where we multiply its zeros. That shows only where the filter, or its
// gradient, is not finite, and such a call goes to `direct`.
class OneDnnExecutable : public Executable {
 public:
  OneDnnExecutable(const Problem& problem, const Resources& resources)
      : problem_(problem),
        workers_(Workers(problem, resources)),
        convolution_(Operation::Convolution(problem, SumsType(problem), workers_)),
        filter_copy_(Operation::FilterCopy(problem, convolution_)),
        direct_(CompileDirect(problem, {resources.threads})) {
    const bool gradient = problem.kind == Kind::kBackwardFilter;
    const int64_t filter_bytes =
        kHeaderBytes + convolution_.bytes(gradient ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS);
    ScratchLayout scratch;
    scratch.Add(convolution_.bytes(DNNL_ARG_SCRATCHPAD));
    filter_at_ = scratch.Add(resources.kept_filter ? 0 : filter_bytes);
    sums_at_ =
        scratch.Add(SumsType(problem) == problem.type ? 0 : convolution_.bytes(DNNL_ARG_DST));
    needs_ = {Cost(resources), std::max(scratch.bytes(), direct_->needs().scratch_bytes),
              resources.kept_filter ? filter_bytes : 0};
  }

  std::string KeptFormat() const override {
    return "onednn " + convolution_.layout(DNNL_ARG_WEIGHTS);
  }

  void Prepare(const void* filter, void* kept, Device& device) const override {
    const Operands none;
    const Call call(problem_, none, nullptr, device);
    *At<bool>(kept, 0) = IsFinite(call, filter);
    filter_copy_.Run(call, {{DNNL_ARG_FROM, filter}, {DNNL_ARG_TO, At(kept, kHeaderBytes)}},
                     nullptr);
  }

  void Run(const Operands& operands, void* scratch, Device& device) const override {
    const Call call(problem_, operands, scratch, device);
    if (problem_.kind == Kind::kBackwardFilter) {
      void* const gradient = At(scratch, filter_at_);
      convolution_.Run(call,
                       {{DNNL_ARG_SRC, operands.input},
                        {DNNL_ARG_DIFF_DST, operands.output},
                        {DNNL_ARG_DIFF_WEIGHTS, gradient}},
                       scratch);
      filter_copy_.Run(call, {{DNNL_ARG_FROM, gradient}, {DNNL_ARG_TO, operands.filter}}, nullptr);
      if (!IsFinite(call, operands.filter)) direct_->Run(operands, scratch, device);
      return;
    }
    void* const prepared =
        needs_.kept_bytes ? const_cast<void*>(operands.kept_filter) : At(scratch, filter_at_);
    if (!needs_.kept_bytes) Prepare(operands.filter, prepared, device);
    if (!*At<bool>(prepared, 0)) return direct_->Run(operands, scratch, device);
    const Operation::Argument filter = {DNNL_ARG_WEIGHTS, At(prepared, kHeaderBytes)};
    if (problem_.kind == Kind::kBackwardInput) {
      return convolution_.Run(
          call, {{DNNL_ARG_DIFF_DST, operands.output}, filter, {DNNL_ARG_DIFF_SRC, operands.input}},
          scratch);
    }
    void* const sums =
        SumsType(problem_) == problem_.type ? operands.output : At(scratch, sums_at_);
    convolution_.Run(call, {{DNNL_ARG_SRC, operands.input}, filter, {DNNL_ARG_DST, sums}}, scratch);
    if (sums != operands.output || !call.stage().plain) Finish(call, static_cast<float*>(sums));
  }

 private:
  // A prepared filter starts with whether it is finite.
  static constexpr int64_t kHeaderBytes = 64;

  double Cost(const Resources& resources) const {
    // It does the products that the best of ours does.
    constexpr double kBehindOurs = 1.1;
    double cost = CompileDirect(problem_, resources)->needs().cost;
    for (const auto& ours :
         {Depthwise(), Paired(/*matrix_product=*/false), Amx(/*matrix_product=*/false)}) {
      if (ours->Refusal(problem_, resources).empty())
        cost = std::min(cost, ours->Compile(problem_, resources)->needs().cost);
    }
    return kBehindOurs * cost;
  }

  bool IsFinite(const Call& call, const void* filter) const {
    const Split pieces{problem_.filter().elements(), 64 << 10};
    std::atomic<bool> finite = true;
    call.ParallelFor(pieces.count(), workers_, [&](int64_t i, int) {
      const uint16_t half_exponent = problem_.type == DType::kF16 ? 0x7c00 : 0x7f80;
      if (problem_.type == DType::kF32
              ? !AllFinite(static_cast<const uint32_t*>(filter), pieces[i], 0x7f800000u)
              : !AllFinite(static_cast<const uint16_t*>(filter), pieces[i], half_exponent)) {
        finite = false;
      }
    });
    return finite;
  }

  void Finish(const Call& call, const float* sums) const {
    constexpr int64_t kRows = 64;
    const int64_t channels = problem_.out_channels;
    const Split blocks{problem_.output_pixels(), kRows};
    call.ParallelFor(blocks.count(), workers_, [&](int64_t task, int) {
      const Range rows = blocks[task];
      int64_t offsets[kRows];
      for (int64_t r = 0; r < rows.size; ++r) offsets[r] = (rows.begin + r) * channels;
      call.Store(sums + offsets[0], channels, rows.size, offsets, {0, channels});
    });
  }

  const Problem problem_;
  const int workers_;
  const Operation convolution_, filter_copy_;
  const std::unique_ptr<Executable> direct_;
  int64_t filter_at_, sums_at_;
};

class OneDnnAlgorithm : public Algorithm {
 public:
  using Algorithm::Algorithm;

  std::string Refusal(const Problem& problem, const Resources& resources) const override {
    if (!ComputesInFloat32(problem.type)) return "takes only float32, float16 and bfloat16";
    for (const Axis& axis : problem.axes) {
      // These bounds also keep every number within its 32-bit arithmetic.
      if (axis.window() > axis.input || std::max(axis.pad_low, axis.pad_high) >= axis.window() ||
          axis.stride > axis.input) {
        return "takes no window or stride larger than the input, and no window wholly in padding";
      }
      if (problem.kind == Kind::kBackwardFilter && axis.dilation > 1)
        return "takes no dilated filter gradient";
    }
    if (std::max({problem.input().bytes(), problem.filter().bytes(), problem.output().bytes()}) >>
        30)
      return "takes tensors of under 1 GiB";
    // Its kernels take channels in pairs. The odd one's partner is the next group's, times zero,
    // which lets a NaN across.
    const int64_t summed =
        problem.is_forward() ? problem.group_in_channels() : problem.group_out_channels();
    if (problem.type == DType::kBF16 && problem.groups > 1 && summed > 1 && summed % 2 == 1)
      return "takes no odd number of channels in a bfloat16 group";
    // Its running sums are float32 from end to end.
    if (problem.sum_length() > kLongestAccurateSum)
      return "is not accurate enough for so long a sum";
    std::string refusal;
    Guarded(
        [&] {
          const Operation convolution =
              Operation::Convolution(problem, SumsType(problem), Workers(problem, resources));
          Operation::FilterCopy(problem, convolution);
          const std::string name = convolution.implementation();
          // These can take a hundred times as long as the others.
          if (Contains(name, "ref") || Contains(name, "gemm:")) refusal = "has only " + name;
        },
        [&](ErrorCode, const char* message) { refusal = message; });
    return refusal;
  }

  std::unique_ptr<Executable> Compile(const Problem& problem,
                                      const Resources& resources) const override {
    return std::make_unique<OneDnnExecutable>(problem, resources);
  }
};

}  // namespace

std::shared_ptr<const Algorithm> OneDnn() {
  if (!onednn::GetLibrary()) return nullptr;
  Algorithm::Traits traits{"onednn"};
  traits.deterministic = false;  // Its order of sums follows the thread count.
  traits.slow_to_compile = true;
  traits.layout = Layout::kChannelsLast;
  return std::make_shared<OneDnnAlgorithm>(traits);
}

}  // namespace convxla::cpu
