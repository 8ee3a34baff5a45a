// Each thread of a block is a coroutine. They take turns, and give way wherever they must wait.
#include "tests/native/emulated_queue.h"

#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>

#include "ops/gpu/kernels/depthwise.h"
#include "ops/gpu/kernels/implicit_gemm.h"
#include "ops/gpu/kernels/passes.h"

namespace convxla::cuda::kernels {
namespace {

struct PendingCopy {
  float* to;
  const float* from;  // Null for zeros.
  int count;
};

struct Coroutine {
  ucontext_t context;
  alignas(16) char stack[32 << 10];
  bool done;
  std::deque<std::vector<PendingCopy>> groups;  // The last is open.
  // What it shows its warp. A thread may be one exchange ahead of another, so there are two.
  struct Offer {
    const float* row;
    float a[4], b[2];
  } offers[2];
  int exchanges;
};

Coroutine coroutines[256];
ucontext_t scheduler;
const KernelCall* call;
void (*body)(const void*);
int thread, block[3];
std::vector<float> shared;

void GiveWay() { swapcontext(&coroutines[thread].context, &scheduler); }

// Returns a function from a lane to its offer.
auto Exchange(const Coroutine::Offer& offer) {
  const int turn = coroutines[thread].exchanges++ % 2;
  coroutines[thread].offers[turn] = offer;
  GiveWay();
  return [turn](int lane) -> auto& { return coroutines[thread / 32 * 32 + lane].offers[turn]; };
}

float AsTf32(float x) {
  uint32_t bits;
  std::memcpy(&bits, &x, 4);
  bits &= ~0x1fffu;
  std::memcpy(&x, &bits, 4);
  return x;
}

void RunBlock() {
  shared.assign(call->shared_bytes / 4 + 1, NAN);
  if (call->shared_bytes == 0) {
    for (thread = 0; thread < call->threads; ++thread) body(call->arguments);
    return;
  }
  for (thread = 0; thread < call->threads; ++thread) {
    Coroutine& coroutine = coroutines[thread];
    coroutine.done = false;
    coroutine.groups.assign(1, {});
    coroutine.exchanges = 0;
    getcontext(&coroutine.context);
    coroutine.context.uc_stack = {coroutine.stack, 0, sizeof coroutine.stack};
    coroutine.context.uc_link = &scheduler;
    makecontext(
        &coroutine.context,
        [] {
          body(call->arguments);
          coroutines[thread].done = true;
        },
        0);
  }
  while (std::any_of(coroutines, coroutines + call->threads, [](auto& c) { return !c.done; })) {
    for (thread = 0; thread < call->threads; ++thread) {
      if (!coroutines[thread].done) swapcontext(&scheduler, &coroutines[thread].context);
    }
  }
  Require(std::isnan(shared.back()), call->kernel, " wrote past its shared memory");
}

using Table = std::map<std::string, void (*)(const void*)>;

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
template <int kIn, int kOut, int... kTile>
void AddImplicitGemm(Table& table) {
  Add<ImplicitGemm<kForward, kTile..., kIn, kOut, kOut>>(
      table, Instance("ImplicitGemm", kForward, kTile..., kIn, kOut, kOut));
  Add<ImplicitGemm<kBackwardInput, kTile..., kOut, kOut, kIn>>(
      table, Instance("ImplicitGemm", kBackwardInput, kTile..., kOut, kOut, kIn));
  Add<ImplicitGemm<kBackwardFilter, kTile..., kIn, kOut, kOut>>(
      table, Instance("ImplicitGemm", kBackwardFilter, kTile..., kIn, kOut, kOut));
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
  AddImplicitGemm<4, 4, 64, 64, 32>(table);
  AddImplicitGemm<1, 4, 128, 64, 64>(table);
  AddImplicitGemm<4, 1, 128, 128, 64>(table);
  AddImplicitGemm<1, 1, 64, 32, 32>(table);
  return table;
}

}  // namespace

int Thread() { return thread; }
int Block(int axis) { return block[axis]; }
int Blocks(int axis) { return call->blocks[axis]; }
float* Shared() { return shared.data(); }
void Barrier() { GiveWay(); }
void AtomicAdd(unsigned long long* total, unsigned long long term) { *total += term; }

// A copy spoils its target at once, and lands as late as it may.
void CopyAsync(float* to, const float* from, int count, bool valid) {
  std::fill_n(to, count, NAN);
  coroutines[thread].groups.back().push_back({to, valid ? from : nullptr, count});
}
void CommitCopies() { coroutines[thread].groups.emplace_back(); }
void AwaitCopiesBut(int pending) {
  for (auto& groups = coroutines[thread].groups; groups.size() > pending + 1u; groups.pop_front()) {
    for (const PendingCopy& copy : groups.front()) {
      for (int i = 0; i < copy.count; ++i) copy.to[i] = copy.from ? copy.from[i] : 0;
    }
  }
}

void LoadMatrices(const float* row, float (&fragments)[4]) {
  const auto of = Exchange({row});
  for (int i = 0; i < 4; ++i) fragments[i] = of(8 * i + thread % 32 / 4).row[thread % 4];
}

void MultiplyAdd(const float (&a)[4], const float (&b)[2], float (&sums)[4]) {
  const auto of = Exchange({nullptr,
                            {AsTf32(a[0]), AsTf32(a[1]), AsTf32(a[2]), AsTf32(a[3])},
                            {AsTf32(b[0]), AsTf32(b[1])}});
  for (int i = 0; i < 4; ++i) {
    const int row = thread % 32 / 4, column = thread % 4 * 2 + i % 2;
    for (int k = 0; k < 8; ++k)
      sums[i] += of(4 * row + k % 4).a[i / 2 + k / 4 * 2] * of(4 * column + k % 4).b[k / 4];
  }
}

}  // namespace convxla::cuda::kernels

namespace convxla::testing {

void EmulatedQueue::Launch(const cuda::KernelCall& launched) {
  using namespace cuda::kernels;
  static const Table table = MakeTable();
  Require(table.count(launched.kernel), launched.kernel, " is not compiled for the host");
  launched_.push_back(launched.kernel);
  call = &launched;
  body = table.at(launched.kernel);
  for (block[2] = 0; block[2] < launched.blocks[2]; ++block[2]) {
    for (block[1] = 0; block[1] < launched.blocks[1]; ++block[1]) {
      for (block[0] = 0; block[0] < launched.blocks[0]; ++block[0]) RunBlock();
    }
  }
}

}  // namespace convxla::testing
