#include "tests/native/emulated_queue.h"

#include <map>

#include "ops/gpu/kernels/depthwise.h"
#include "ops/gpu/kernels/implicit_gemm.h"
#include "ops/gpu/kernels/passes.h"
#include "tests/native/emulator.h"

namespace convxla::gpu::kernels {
namespace {

using Table = std::map<std::string, testing::KernelBody>;

template <class Kernel>
void Add(Table& table, const std::string& name) {
  table[name] = [](const void* a) {
    Kernel::Run(*static_cast<const typename Kernel::Arguments*>(a));
  };
}

template <int... kNumbers>
void AddDepthwise(Table& table) {
  Add<Depthwise<kForward, kNumbers...>>(table, Instance("Depthwise", kForward, kNumbers...));
  Add<Depthwise<kBackwardInput, kNumbers...>>(table,
                                              Instance("Depthwise", kBackwardInput, kNumbers...));
  Add<Depthwise<kBackwardFilter, kNumbers...>>(table,
                                               Instance("Depthwise", kBackwardFilter, kNumbers...));
}

// For groups whose input and output channels are read kIn and kOut at a time.
template <int kType, int kIn, int kOut, int... kTile>
void AddImplicitGemm(Table& table) {
  constexpr int kInWritten = kIn < 4 ? 1 : 4, kOutWritten = kOut < 4 ? 1 : 4;
#define ADD_KIND(kind, ...)                              \
  Add<ImplicitGemm<kind, kType, kTile..., __VA_ARGS__>>( \
      table, Instance("ImplicitGemm", kind, kType, kTile..., __VA_ARGS__))
  ADD_KIND(kForward, kIn, kOut, kOutWritten);
  ADD_KIND(kBackwardInput, kOut, kOut, kInWritten);
  ADD_KIND(kBackwardFilter, kIn, kOut, kOutWritten);
}

template <int kType>
void AddTypedPasses(Table& table) {
  Add<FastEpilogue<kType>>(table, Instance("FastEpilogue", kType));
  Add<SumParts<kType, 1>>(table, Instance("SumParts", kType, 1));
  Add<SumParts<kType, 4>>(table, Instance("SumParts", kType, 4));
}

Table MakeTable() {
  Table table;
#define ADD(kernel) Add<kernel>(table, #kernel)
  ADD(EachElement<CopyArguments>);
  ADD(EachElement<EpilogueArguments>);
  ADD(EachElement<ConvolutionArguments>);
  ADD(Transpose<char>);
  ADD(Transpose<short>);
  ADD(Transpose<int>);
  ADD(Transpose<Index>);
  ADD(Scan);
  AddTypedPasses<kF32>(table);
  AddTypedPasses<kF16>(table);
  AddTypedPasses<kBF16>(table);
  // These are the ones in test_gpu_kernels.py.
  AddDepthwise<kF32, 4, 4, 3, 3, 1, 1>(table);
  AddDepthwise<kF16, 4, 8, 7, 5, 2, 1>(table);
  AddDepthwise<kBF16, 1, 2, 1, 2, 2, 3>(table);
  AddDepthwise<kF32, 1, 4, 2, 4, 2, 2>(table);
  AddImplicitGemm<kF32, 4, 4, 64, 64, 32>(table);
  AddImplicitGemm<kF32, 1, 4, 128, 64, 64>(table);
  AddImplicitGemm<kF32, 4, 1, 128, 128, 64>(table);
  AddImplicitGemm<kF32, 1, 1, 64, 32, 32>(table);
  AddImplicitGemm<kF16, 8, 8, 64, 64, 32>(table);
  AddImplicitGemm<kBF16, 2, 4, 128, 64, 64>(table);
  AddImplicitGemm<kF16, 1, 8, 128, 128, 64>(table);
  AddImplicitGemm<kBF16, 4, 1, 64, 32, 32>(table);
  return table;
}

}  // namespace

}  // namespace convxla::gpu::kernels

namespace convxla::testing {

void EmulatedQueue::Launch(const gpu::KernelCall& launched) {
  using namespace gpu::kernels;
  static const Table table = MakeTable();
  Require(table.count(launched.kernel), launched.kernel, " is not compiled for the host");
  launched_.push_back(launched.kernel);
  Emulate(launched, table.at(launched.kernel));
}

}  // namespace convxla::testing
