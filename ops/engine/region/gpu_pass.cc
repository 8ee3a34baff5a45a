#include "ops/engine/region/gpu_pass.h"

#include <algorithm>

#include "ops/core/arithmetic.h"
#include "ops/cpu/elementwise/views.h"
#include "ops/gpu/algorithms/kernel_queue.h"

namespace convxla {

namespace kernels = gpu::kernels;

GpuPass::GpuPass(const ShapedProgram& program, int given, Shape shape) {
  while (shape.size() < 2) shape.insert(shape.begin(), 1);
  const auto is_read = [&](int step) { return step == given || program[step].is_view(); };
  std::vector<bool> needed(program.result() + 1);
  needed.back() = true;
  for (int step = program.result(); step >= 0; --step) {
    if (!needed[step] || is_read(step)) continue;
    for (const int argument : program[step].arguments) needed[argument] = true;
  }

  std::vector<cpu::View> views;
  for (int step = 0; step <= program.result(); ++step) {
    if (!needed[step]) continue;
    const StepKind kind = program[step].kind;
    const bool is_plain = step == given || kind == StepKind::kOperation ||
                          kind == StepKind::kConstant || kind == StepKind::kInput ||
                          kind == StepKind::kSpread;
    const DType type = program[step].type;
    Require(is_plain && type != DType::kF64 && type != DType::kI32, "step ", step,
            " of the region does not run on a GPU");
    if (is_read(step)) views.push_back(cpu::ViewsOf(program, step, given, shape).at(0));
  }
  std::vector<cpu::View*> pointers;
  for (cpu::View& view : views) pointers.push_back(&view);
  const Shape sizes = cpu::Coalesce(shape, pointers, /*keeps_columns=*/false);
  Require(views.size() <= kernels::kMostViews && sizes.size() <= kernels::kMostRank,
          "on a GPU, a region takes ", kernels::kMostViews, " operands, and broadcasts in ",
          kernels::kMostRank, " dimensions");
  arguments_.count = Elements(shape);
  std::copy(sizes.begin(), sizes.end(), arguments_.sizes);
  rank_ = sizes.size();
  lanes_ = sizes.back() % 4 ? 1 : 4;

  kernel_ = Concat("Pointwise<", arguments_.count >> 32 ? "Index" : "unsigned", ", ", sizes.size(),
                   ", ", lanes_, ", ", static_cast<int>(program[program.result()].type));
  std::vector<int> positions(needed.size());
  int written = 0, constants = 0;
  for (int i = 0; i <= program.result(); ++i) {
    if (!needed[i]) continue;
    const Step& step = program[i];
    positions[i] = written++;
    kernel_ += ", ";
    if (is_read(i)) {
      const size_t number = inputs_.size();
      const cpu::View& view = views[number];
      std::copy(view.strides.begin(), view.strides.end(), arguments_.views[number].strides);
      inputs_.push_back(view.input);
      steps_.push_back({StepKind::kInput, step.type, {}, {static_cast<int64_t>(number)}});
      kernel_ += gpu::Instance("Read", number, step.type, view.column_stride() != 0);
    } else if (step.kind == StepKind::kConstant) {
      Require(constants < kernels::kMostConstants, "the region has too many constants for a GPU");
      arguments_.constants[constants] = step.value;
      kernel_ += gpu::Instance("Constant", constants++);
      steps_.push_back(step);
    } else {
      for (int& argument : steps_.emplace_back(step).arguments) argument = positions[argument];
      kernel_ += Concat("Apply<", kOperations[static_cast<int>(step.operation)].name,
                        "_operation, ", static_cast<int>(step.type));
      for (size_t j = 0; j < 3; ++j)
        kernel_ += Concat(", ", positions[step.arguments[j % step.arguments.size()]]);
      kernel_ += ">";
    }
  }
  kernel_ += ">";
}

void GpuPass::Run(Device& device, const void* const* inputs, const void* given,
                  void* result) const {
  CheckOnce(device);
  kernels::PointwiseArguments arguments = arguments_;
  arguments.result = result;
  uintptr_t bits = reinterpret_cast<uintptr_t>(result);
  for (size_t i = 0; i < inputs_.size(); ++i) {
    arguments.views[i].data = inputs_[i] < 0 ? given : inputs[inputs_[i]];
    bits |= reinterpret_cast<uintptr_t>(arguments.views[i].data);
  }
  Require(bits % 16 == 0, "on a GPU, tensors must be aligned to 16 bytes");
  Launch(device, arguments);
}

void GpuPass::Launch(Device& device, const kernels::PointwiseArguments& arguments) const {
  constexpr int64_t kMostBlocks = 1 << 20;
  const int64_t blocks = CeilDiv(arguments.count, lanes_ * kernels::kPassThreads);
  dynamic_cast<gpu::KernelQueue&>(device).Launch(
      {kernel_, {std::min(blocks, kMostBlocks), 1, 1}, kernels::kPassThreads, 0, &arguments});
}

}  // namespace convxla
