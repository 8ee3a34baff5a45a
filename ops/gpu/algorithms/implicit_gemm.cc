#include "ops/gpu/kernels/implicit_gemm.h"

#include <algorithm>
#include <numeric>

#include "ops/core/arithmetic.h"
#include "ops/gpu/algorithms/algorithms.h"
#include "ops/gpu/algorithms/arguments.h"
#include "ops/gpu/algorithms/passes.h"

namespace convxla::gpu {
namespace {

constexpr int64_t kMostBlocksAcross = 65535;

struct Tile {
  int rows, columns, warp_rows;
};

kernels::GemmAxis DescribeAxis(const Axis& axis, bool input_gradient) {
  kernels::GemmAxis described{};
  const int phases = input_gradient ? axis.stride : 1,
            common = std::gcd(axis.stride, axis.dilation);
  described.phases = MakeDivisor(phases);
  described.image_size = input_gradient ? axis.output() : axis.input;
  described.result_size = input_gradient ? axis.input : axis.output();
  described.filter_size = axis.filter;
  described.step = input_gradient ? 1 : axis.stride;
  described.tap_step = input_gradient ? -axis.dilation / common : axis.dilation;
  described.tap_stride = input_gradient ? axis.stride / common : 1;
  for (int phase = 0; phase < phases; ++phase) {
    // The first tap that lands on this phase, if any does.
    int64_t first = 0;
    const auto reach = [&] { return phase + axis.pad_low - first * axis.dilation; };
    while (first < axis.filter && reach() % phases) ++first;
    described.phase[phase] = {MakeDivisor(CeilDiv(described.result_size - phase, phases)),
                              MakeDivisor(CeilDiv(axis.filter - first, described.tap_stride)),
                              static_cast<int>(input_gradient ? reach() / phases : -axis.pad_low),
                              static_cast<int>(first)};
  }
  return described;
}

// The sizes of a problem's products; with phases, of the largest.
struct Products {
  explicit Products(const Problem& problem) {
    const bool input = problem.kind == Kind::kBackwardInput;
    depth = input ? problem.group_out_channels() : problem.group_in_channels();
    columns = input ? problem.group_in_channels() : problem.group_out_channels();
    rows = problem.batch;
    terms = depth;
    for (const Axis& axis : problem.axes) {
      phases *= input ? axis.stride : 1;
      rows *= input ? CeilDiv(axis.input, axis.stride) : axis.output();
      terms *= CeilDiv(axis.filter, input ? axis.stride / std::gcd(axis.stride, axis.dilation) : 1);
    }
    if (problem.kind == Kind::kBackwardFilter) std::swap(rows, terms);
  }
  int64_t rows, columns, terms, depth, phases = 1;
};

// How many adjacent elements can be read at a time, of so many.
int ReadLanes(const Problem& problem, int64_t count) {
  if (problem.type == DType::kF32) return count % 4 ? 1 : 4;
  return std::gcd(count, 8);
}

class ImplicitGemm : public Algorithm {
 public:
  // The sum is split until each multiprocessor has `waves` blocks; 0 leaves it whole.
  ImplicitGemm(Traits traits, Tile tile, int waves, const DeviceDescription& device)
      : Algorithm(std::move(traits)), tile_(tile), waves_(waves), device_(device) {}

  std::string Refusal(const Problem& problem, const Resources& resources) const override {
    const bool takes_type =
        SizeOf(problem.type) == 2 || (problem.type == DType::kF32 && resources.tensor_cores);
    if (!takes_type || device_.compute_capability < 80)
      return "takes the half types, and float32 with TF32 on, from compute capability 8.0";
    if (std::string refusal = SmallImageRefusal(problem); !refusal.empty()) return refusal;
    if (Room(problem).bytes() > device_.shared_bytes) return "needs more shared memory";
    if (problem.kind == Kind::kBackwardInput &&
        std::max(problem.axes[1].stride, problem.axes[2].stride) > kernels::kMostPhases) {
      return "takes input gradients with strides of up to 4";
    }
    const Products products(problem);
    if (CeilDiv(products.columns, tile_.columns) * problem.groups > kMostBlocksAcross)
      return "has too many groups";
    if (tile_.columns > 32 && 2 * products.columns <= tile_.columns)
      return "would leave half of each tile empty";
    if (waves_ && Parts(problem, products, waves_) == Parts(problem, products, waves_ / 2))
      return "would split the sum no further";
    return "";
  }

  // One bad access in a kernel ends CUDA for the whole process, so not even a trial is safe.
  std::string WhyOnlyPinned(const Problem& problem) const override {
    return problem.type == DType::kF32 ? "" : "it has not run on a GPU in the half types";
  }

  std::unique_ptr<Executable> Compile(const Problem& problem, const Resources&) const override {
    const Products products(problem);
    const bool input = problem.kind == Kind::kBackwardInput;
    const int64_t parts = Parts(problem, products, waves_);
    const int64_t column_tiles = CeilDiv(products.columns, tile_.columns);
    const kernels::GemmArguments sizes{nullptr,
                                       nullptr,
                                       {},
                                       DescribeAxis(problem.axes[1], input),
                                       DescribeAxis(problem.axes[2], input),
                                       MakeDivisor(products.depth),
                                       MakeDivisor(column_tiles),
                                       MakeDivisor(parts),
                                       static_cast<int>(problem.batch),
                                       static_cast<int>(products.columns),
                                       static_cast<int>(problem.groups)};
    const std::string kernel =
        Instance("ImplicitGemm", KernelKind(problem), problem.type, tile_.rows, tile_.columns,
                 tile_.warp_rows, ReadLanes(problem, products.depth),
                 ReadLanes(problem, problem.group_out_channels()), products.columns % 4 ? 1 : 4);
    const std::array<int64_t, 3> blocks = {CeilDiv(products.rows, tile_.rows),
                                           column_tiles * problem.groups, products.phases * parts};
    const int threads = tile_.rows / tile_.warp_rows * tile_.columns;
    const int64_t shared_bytes = Room(problem).bytes();

    // Timing is skipped where most of the GPU would idle or most of each tile be empty.
    const bool idle = !waves_ && Parts(problem, products, 1) >= 8;
    const Executable::Needs needs = {idle || products.columns * products.depth == 1 ? 10. : 1.,
                                     waves_ ? parts * problem.result().elements() * 4 : 0};
    return MakeExecutable(needs, [=](const Operands& operands, void* scratch, Device& device) {
      RequireAligned(operands);
      KernelQueue& queue = dynamic_cast<KernelQueue&>(device);
      kernels::GemmArguments arguments = sizes;
      arguments.image = input ? operands.output : operands.input;
      arguments.other = problem.kind == Kind::kBackwardFilter ? operands.output : operands.filter;
      arguments.result =
          parts > 1 ? ArgumentsOfParts(problem, scratch) : ArgumentsOfResult(problem, operands);
      queue.Launch({kernel, blocks, threads, shared_bytes, &arguments});
      if (parts > 1) LaunchSum(queue, problem, scratch, parts, operands);
    });
  }

 private:
  kernels::GemmRoom Room(const Problem& problem) const {
    return {KernelKind(problem), static_cast<int>(problem.type), tile_.rows, tile_.columns,
            ReadLanes(problem, Products(problem).depth)};
  }
  int64_t Parts(const Problem& problem, const Products& products, int waves) const {
    const int64_t blocks = CeilDiv(products.rows, tile_.rows) *
                           CeilDiv(products.columns, tile_.columns) * problem.groups *
                           products.phases;
    const int64_t slices = CeilDiv(products.terms, Room(problem).depth());
    const int64_t most = std::min(slices / 2, waves * device_.multiprocessors / blocks);
    return most > 1 ? CeilDiv(slices, CeilDiv(slices, most)) : 1;
  }

  Tile tile_;
  int waves_;
  DeviceDescription device_;
};

}  // namespace

AlgorithmList ImplicitGemmAlgorithms(const DeviceDescription& device) {
  AlgorithmList algorithms;
  for (const Tile tile : {Tile{64, 64, 32}, {128, 64, 64}, {128, 128, 64}, {64, 32, 32}}) {
    for (const int waves : {0, 1, 2, 4}) {
      Algorithm::Traits traits{
          Concat("implicit_", tile.rows, "x", tile.columns, waves ? Concat("_split", waves) : "")};
      traits.layout = Layout::kChannelsLast;
      algorithms.push_back(std::make_shared<ImplicitGemm>(traits, tile, waves, device));
    }
  }
  return algorithms;
}

}  // namespace convxla::gpu
