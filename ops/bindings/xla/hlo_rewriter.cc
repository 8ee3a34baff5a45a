// A pass in XLA's pipelines that turns convolution instructions into custom calls. For the CPU it
// runs after layout assignment and fusion, so it looks through the copies and transposes that those
// left, and everything that it adds is row-major. For a GPU it runs before both.
#include <memory>
#include <numeric>
#include <optional>

#include "ops/bindings/xla/custom_call.h"
#include "ops/bindings/xla/general_convolution.h"
#include "ops/core/error.h"
#include "ops/engine/engine.h"
#include "tsl/platform/tensor_float_32_utils.h"
#include "xla/hlo/ir/hlo_casting_utils.h"
#include "xla/hlo/ir/hlo_computation.h"
#include "xla/hlo/ir/hlo_instruction.h"
#include "xla/hlo/ir/hlo_instructions.h"
#include "xla/hlo/transforms/simplifiers/hlo_dce.h"
#include "xla/literal_util.h"
#include "xla/service/xla_transform.h"

namespace convxla {
namespace {

using xla::HloInstruction;
using xla::HloOpcode;
using Sizes = std::vector<int64_t>;

constexpr char kPassName[] = "convxla";
constexpr char kCpuPipeline[] = "HLO passes after layout assignment",
               kGpuPipeline[] = "optimization";
constexpr auto kStage = xla::HloXlaTransform::PipelineStage::kPreScheduler;

// A value as an earlier instruction with its dimensions reordered and some of them reversed.
struct View {
  HloInstruction* source;
  Sizes order;  // Dimension i of the view is dimension order[i] of the source.
  std::vector<bool> reversed;

  int64_t size(size_t i) const { return source->shape().dimensions(order[i]); }
  xla::PrimitiveType type() const { return source->shape().element_type(); }
};

// Moves the view one instruction up, if that only rearranges its operand or widens int8.
bool StepUp(View& view, bool through_widening) {
  HloInstruction* const at = view.source;
  // Such an edge may be what keeps its operand from being overwritten until it is read.
  if (at->HasControlDependencies()) return false;
  std::optional<Sizes> permutation;
  switch (at->opcode()) {
    case HloOpcode::kFusion:
      view.source = at->fused_expression_root();
      return true;
    case HloOpcode::kParameter:
      if (!at->parent()->IsFusionComputation() ||
          at->parent()->FusionInstruction()->HasControlDependencies())
        return false;
      view.source = at->parent()->FusionInstruction()->mutable_operand(at->parameter_number());
      return true;
    case HloOpcode::kCopy:
      // Others may be there to keep a value from being overwritten.
      if (!at->IsFused()) return false;
      break;
    case HloOpcode::kConvert:
      if (!through_widening || view.type() != xla::S32 ||
          at->operand(0)->shape().element_type() != xla::S8)
        return false;
      break;
    case HloOpcode::kReverse:
      for (size_t i = 0; i < view.order.size(); ++i) {
        if (absl::c_linear_search(at->dimensions(), view.order[i]))
          view.reversed[i] = !view.reversed[i];
      }
      break;
    case HloOpcode::kTranspose:
      permutation.emplace(at->dimensions().begin(), at->dimensions().end());
      break;
    case HloOpcode::kBitcast:
      if (at->operand(0)->shape().element_type() != view.type()) return false;
      permutation =
          xla::ShapeUtil::DeduceTransposeDimensionsForBitcast(at->operand(0)->shape(), at->shape());
      if (!permutation) return false;
      break;
    default:
      return false;
  }
  for (int64_t& dimension : view.order)
    dimension = permutation ? (*permutation)[dimension] : dimension;
  view.source = at->mutable_operand(0);
  return true;
}

// The earliest form of an operand that is outside any fusion.
View Trace(HloInstruction* operand, Sizes order, bool through_widening) {
  View earliest{operand, order, std::vector<bool>(order.size())};
  for (View view = earliest; StepUp(view, through_widening);) {
    if (view.source->parent() == operand->parent()) earliest = view;
  }
  return earliest;
}

template <class Middle>
Sizes Join(Sizes front, const Middle& middle, const Sizes& back) {
  front.insert(front.end(), middle.begin(), middle.end());
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Sizes Count(int64_t from, int64_t count) {
  Sizes numbers(count);
  std::iota(numbers.begin(), numbers.end(), from);
  return numbers;
}

View Permute(const View& view, const Sizes& order) {
  View permuted{view.source};
  for (int64_t i : order) {
    permuted.order.push_back(view.order[i]);
    permuted.reversed.push_back(view.reversed[i]);
  }
  return permuted;
}

std::optional<DType> ToDType(xla::PrimitiveType type) {
  constexpr xla::PrimitiveType kTypes[] = {xla::F32,  xla::F64, xla::F16,
                                           xla::BF16, xla::S32, xla::S8};
  const auto found = absl::c_find(kTypes, type);
  return found == std::end(kTypes) ? std::nullopt
                                   : std::optional(static_cast<DType>(found - kTypes));
}

// The rewrite of one instruction. The input is seen as [batch, spatial..., feature], and the kernel
// as [spatial..., input feature, output feature].
class Rewrite {
 public:
  Rewrite(HloInstruction* convolution, bool on_gpu)
      : convolution_(convolution), on_gpu_(on_gpu), rank_(convolution->window().dimensions_size()) {
    const auto& numbers = convolution->convolution_dimension_numbers();
    const auto trace = [&](bool widening) {
      input_ = Trace(convolution->mutable_operand(0),
                     Join({numbers.input_batch_dimension()}, numbers.input_spatial_dimensions(),
                          {numbers.input_feature_dimension()}),
                     widening);
      kernel_ = Trace(convolution->mutable_operand(1),
                      Join({}, numbers.kernel_spatial_dimensions(),
                           {numbers.kernel_input_feature_dimension(),
                            numbers.kernel_output_feature_dimension()}),
                      widening);
    };
    trace(true);
    if (input_.type() != kernel_.type()) trace(false);
    output_order_ = Join({numbers.output_batch_dimension()}, numbers.output_spatial_dimensions(),
                         {numbers.output_feature_dimension()});
  }

  // The cheapest form that fits.
  std::optional<Problem> Match() const {
    const std::optional<DType> type = ToDType(input_.type());
    const xla::PrimitiveType result = input_.type() == xla::S8 ? xla::S32 : input_.type();
    if (!type || kernel_.type() != input_.type() ||
        convolution_->shape().element_type() != result || convolution_->operand_count() != 2) {
      return std::nullopt;
    }
    if (on_gpu_ && type == DType::kI32) return std::nullopt;
    GeneralConvolution general{*type,
                               input_.size(0),
                               input_.size(rank_ + 1),
                               kernel_.size(rank_ + 1),
                               convolution_->feature_group_count(),
                               convolution_->batch_group_count(),
                               {},
                               kernel_.source->opcode() == HloOpcode::kConstant};
    for (int i = 0; i < rank_; ++i) {
      const xla::WindowDimension& window = convolution_->window().dimensions(i);
      general.axes.push_back({input_.size(i + 1), kernel_.size(i),
                              convolution_->shape().dimensions(output_order_[i + 1]),
                              window.stride(), window.padding_low(), window.padding_high(),
                              window.base_dilation(), window.window_dilation(),
                              window.window_reversal(), kernel_.reversed[i]});
    }
    std::optional<Problem> best;
    double least = 0;
    for (const auto& form :
         {AsBackwardInput(general), AsBackwardFilter(general), AsForward(general)}) {
      if (!form) continue;
      // The form that it was most likely written as needs no operand rearranged, so another has to
      // beat it clearly.
      const bool likely = form->is_forward() == IsDilatedForward(general);
      const double cost = CpuCost(*form) * (likely ? 1 : 4);
      if (best && cost >= least) continue;
      best = form;
      least = cost;
    }
    return best;
  }

  absl::Status Apply(const Problem& problem) const {
    const Sizes spatial = Count(1, rank_), taps = Count(0, rank_);
    Sizes order = output_order_;
    HloInstruction *first, *second;
    if (problem.kind == Kind::kBackwardInput) {
      first =
          Regroup(Permute(Reverse(kernel_), Join({}, taps, {rank_ + 1, rank_})), problem.groups);
      second = Materialise(input_);
    } else if (problem.kind == Kind::kBackwardFilter) {
      first = Materialise(Permute(input_, Join({rank_ + 1}, spatial, {0})));
      second = Materialise(Permute(kernel_, Join({rank_}, taps, {rank_ + 1})));
      std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
    } else {
      first = Legalise(BatchGroupsToFeatures(Materialise(input_)));
      second = Materialise(rank_ && convolution_->window().dimensions(0).window_reversal()
                               ? Reverse(kernel_)
                               : kernel_);
    }
    Sizes sizes, back(order.size());
    for (size_t i = 0; i < order.size(); ++i) {
      sizes.push_back(convolution_->shape().dimensions(order[i]));
      back[order[i]] = i;
    }
    const xla::Shape shape = RowMajor(convolution_->shape().element_type(), sizes);
    HloInstruction* call = Call(problem, first, second, shape);
    HloInstruction* result =
        Transpose(Add(HloInstruction::CreateGetTupleElement(shape, call, 0)), back);
    if (!on_gpu_ && result->shape() != convolution_->shape()) {
      result =
          AddKernel(HloInstruction::CreateUnary(convolution_->shape(), HloOpcode::kCopy, result));
    }
    const absl::Status status = convolution_->CopyAllControlDepsTo(call, result);
    if (!status.ok()) return status;
    convolution_->DropAllControlDeps().IgnoreError();
    return convolution_->ReplaceAllUsesWith(result);
  }

 private:
  // A filter gradient has a kernel about as large as its input; this has a small one.
  static bool IsDilatedForward(const GeneralConvolution& general) {
    return absl::c_any_of(general.axes, [](auto& axis) { return axis.window_dilation > 1; }) &&
           absl::c_all_of(general.axes, [](auto& axis) { return axis.kernel <= axis.output; });
  }

  static xla::Shape RowMajor(xla::PrimitiveType type, const Sizes& sizes) {
    return xla::ShapeUtil::MakeShapeWithDescendingLayout(type, sizes);
  }
  static Sizes SizesOf(const HloInstruction* value) {
    return Join({}, value->shape().dimensions(), {});
  }
  static xla::Shape Like(const HloInstruction* value, const Sizes& sizes) {
    return RowMajor(value->shape().element_type(), sizes);
  }

  HloInstruction* Add(std::unique_ptr<HloInstruction> instruction) const {
    return convolution_->AddInstruction(std::move(instruction));
  }
  HloInstruction* Call(const Problem& problem, HloInstruction* first, HloInstruction* second,
                       const xla::Shape& result) const {
    const xla::Shape results = xla::ShapeUtil::MakeTupleShape(
        {result, RowMajor(xla::U8, {on_gpu_ ? 0 : CpuScratchBudget(problem, {})})});
    BackendConfig config;
    config.tensor_cores =
        tsl::tensor_float_32_execution_enabled() &&
        !absl::c_linear_search(convolution_->precision_config().operand_precision(),
                               xla::PrecisionConfig::HIGHEST);
    return Add(HloInstruction::CreateCustomCall(
        results, {first, second}, kCustomCallTarget,
        {Like(first, SizesOf(first)), Like(second, SizesOf(second))},
        EncodeBackendConfig(problem, {}, config), xla::API_VERSION_TYPED_FFI));
  }
  // After fusion, an instruction that moves data must be in one to get code.
  HloInstruction* AddKernel(std::unique_ptr<HloInstruction> instruction) const {
    HloInstruction* added = Add(std::move(instruction));
    if (on_gpu_) return added;
    return convolution_->parent()->CreateFusionInstruction({added},
                                                           HloInstruction::FusionKind::kLoop);
  }
  HloInstruction* Reshape(HloInstruction* value, const Sizes& sizes) const {
    if (on_gpu_) return Add(HloInstruction::CreateReshape(Like(value, sizes), value));
    return Add(HloInstruction::CreateBitcast(Like(value, sizes), value));
  }
  HloInstruction* Transpose(HloInstruction* value, const Sizes& order) const {
    Sizes sizes;
    for (int64_t i : order) sizes.push_back(value->shape().dimensions(i));
    const xla::Shape shape = Like(value, sizes);
    if (on_gpu_ && absl::c_is_sorted(order)) return value;
    if (on_gpu_ || !xla::ShapeUtil::TransposeIsBitcast(value->shape(), shape, order))
      return AddKernel(HloInstruction::CreateTranspose(shape, value, order));
    return shape == value->shape() ? value : Reshape(value, sizes);
  }

  View Reverse(View kernel) const {
    for (int i = 0; i < rank_; ++i) kernel.reversed[i] = !kernel.reversed[i];
    return kernel;
  }

  HloInstruction* Materialise(const View& view) const {
    HloInstruction* value = Transpose(view.source, view.order);
    Sizes reversed;
    for (size_t i = 0; i < view.order.size(); ++i) {
      if (view.reversed[i] && view.size(i) > 1) reversed.push_back(i);
    }
    return reversed.empty()
               ? value
               : AddKernel(HloInstruction::CreateReverse(value->shape(), value, reversed));
  }

  // [spatial..., groups * a, b] to [spatial..., a, groups * b].
  HloInstruction* Regroup(const View& kernel, int64_t groups) const {
    HloInstruction* value = Materialise(kernel);
    if (groups == 1) return value;
    const int64_t a = kernel.size(rank_) / groups, b = kernel.size(rank_ + 1);
    const int64_t taps = xla::ShapeUtil::ElementsIn(value->shape()) / (groups * a * b);
    return Transpose(Reshape(value, {taps, groups, a, b}), {0, 2, 1, 3});
  }

  // [groups * n, spatial..., c] to [n, spatial..., groups * c].
  HloInstruction* BatchGroupsToFeatures(HloInstruction* input) const {
    const int64_t groups = convolution_->batch_group_count();
    if (groups == 1) return input;
    Sizes sizes = SizesOf(input);
    const int64_t pixels = xla::ShapeUtil::ElementsIn(input->shape()) / groups / sizes.back();
    HloInstruction* moved = Transpose(Reshape(input, {groups, pixels, sizes.back()}), {1, 0, 2});
    sizes.front() /= groups;
    sizes.back() *= groups;
    return Reshape(moved, sizes);
  }

  // One pad instruction both dilates and, with negative edges, slices.
  HloInstruction* Legalise(HloInstruction* input) const {
    xla::PaddingConfig padding = xla::MakeNoPaddingConfig(rank_ + 2);
    Sizes sizes = SizesOf(input);
    bool needed = false;
    for (int i = 0; i < rank_; ++i) {
      const xla::WindowDimension& window = convolution_->window().dimensions(i);
      auto* edges = padding.mutable_dimensions(i + 1);
      edges->set_edge_padding_low(std::min<int64_t>(window.padding_low(), 0));
      edges->set_edge_padding_high(std::min<int64_t>(window.padding_high(), 0));
      edges->set_interior_padding(window.base_dilation() - 1);
      sizes[i + 1] += (sizes[i + 1] - 1) * edges->interior_padding() + edges->edge_padding_low() +
                      edges->edge_padding_high();
      needed |=
          edges->interior_padding() || edges->edge_padding_low() || edges->edge_padding_high();
    }
    if (!needed) return input;
    HloInstruction* zero =
        Add(HloInstruction::CreateConstant(xla::LiteralUtil::Zero(input->shape().element_type())));
    return AddKernel(HloInstruction::CreatePad(Like(input, sizes), input, zero, padding));
  }

  HloInstruction* convolution_;
  bool on_gpu_;
  int64_t rank_;
  View input_, kernel_;
  Sizes output_order_;
};

bool IsConvolution(const HloInstruction* instruction) {
  return instruction->opcode() == HloOpcode::kConvolution;
}

class ConvolutionPass : public xla::HloXlaTransform {
 public:
  explicit ConvolutionPass(bool serves_gpu) : HloXlaTransform(kPassName), serves_gpu_(serves_gpu) {}

  absl::StatusOr<bool> Transform(xla::HloModule* module) override {
    // The hook does not say which compiler calls it, but each names its pipelines in its own way.
    const auto& passes = module->metadata()->proto().pass_metadata();
    const std::string pipeline = passes.empty() ? "" : passes.rbegin()->pipeline_name();
    const bool on_gpu = pipeline == kGpuPipeline;
    if (on_gpu ? !serves_gpu_ : pipeline != kCpuPipeline) return false;
    bool changed = false;
    for (xla::HloComputation* computation : module->MakeNonfusionComputations()) {
      for (HloInstruction* instruction : computation->MakeInstructionPostOrder()) {
        if (on_gpu || instruction->opcode() != HloOpcode::kFusion || instruction->shape().IsTuple())
          continue;
        bool matches = false;
        for (HloInstruction* inside : instruction->fused_instructions()) {
          matches |= IsConvolution(inside) && Rewrite(inside, on_gpu).Match();
        }
        if (!matches) continue;
        if (const absl::Status status = instruction->Defuse(); !status.ok()) return status;
        changed = true;
      }
      for (HloInstruction* instruction : computation->MakeInstructionPostOrder()) {
        if (!IsConvolution(instruction)) continue;
        const Rewrite rewrite(instruction, on_gpu);
        const std::optional<Problem> problem = rewrite.Match();
        if (!problem) continue;
        if (const absl::Status status = rewrite.Apply(*problem); !status.ok()) return status;
        changed = true;
      }
    }
    if (!changed) return false;
    const absl::Status status = xla::HloDCE().Run(module).status();
    return status.ok() ? absl::StatusOr<bool>(true) : status;
  }

 private:
  const bool serves_gpu_;
};

}  // namespace

extern "C" void convxla_set_hlo_rewriter(int enabled, int on_gpu) {
  xla::ClearHloXlaTransform(kStage, kPassName);
  if (!enabled) return;
  xla::RegisterHloXlaTransform(kStage,
                               std::make_shared<ConvolutionPass>(on_gpu && GpuRefusal().empty()));
}

}  // namespace convxla
