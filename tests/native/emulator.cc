// Each thread of a block is a coroutine. They take turns, and give way wherever they must wait.
#include "tests/native/emulator.h"

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <vector>

#include "ops/gpu/kernels/elements.h"

namespace convxla::gpu::kernels {
namespace {

struct PendingCopy {
  void* to;
  const void* from;  // Null for zeros.
  int bytes;
};

// Its stack is set up once. From then on it is switched to by _longjmp(), which unlike
// swapcontext() makes no system call.
struct Coroutine {
  jmp_buf place;
  alignas(16) char stack[32 << 10];
  bool started;
  bool done;
  std::deque<std::vector<PendingCopy>> groups;  // The last is open.
  // What it shows its warp. A thread may be one exchange ahead of another, so there are two.
  struct Offer {
    const void* row;
    float a[8], b[4];
  } offers[2];
  int exchanges;
};

Coroutine coroutines[256];
jmp_buf scheduler;
const KernelCall* call;
void (*body)(const void*);
int thread, block[3];
std::vector<float> shared;

[[gnu::noinline]] void Switch(jmp_buf from, jmp_buf to) {
  if (!_setjmp(from)) _longjmp(to, 1);
}

void GiveWay() { Switch(coroutines[thread].place, scheduler); }

// It then waits for its first turn.
[[gnu::noinline]] void Start(Coroutine& coroutine) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {coroutine.stack, 0, sizeof coroutine.stack};
  const auto serve = [] {
    for (;;) {
      GiveWay();
      body(call->arguments);
      coroutines[thread].done = true;
    }
  };
  makecontext(&context, serve, 0);
  coroutine.started = true;
  if (!_setjmp(scheduler)) setcontext(&context);
}

// Returns a function from a lane to its offer.
auto Exchange(const Coroutine::Offer& offer) {
  const int turn = coroutines[thread].exchanges++ % 2;
  coroutines[thread].offers[turn] = offer;
  GiveWay();
  return [turn](int lane) -> auto& { return coroutines[thread / 32 * 32 + lane].offers[turn]; };
}

bool IsAligned(const void* data, int bytes) {
  return reinterpret_cast<uintptr_t>(data) % bytes == 0;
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
    if (!coroutine.started) Start(coroutine);
  }
  while (std::any_of(coroutines, coroutines + call->threads, [](auto& c) { return !c.done; })) {
    for (thread = 0; thread < call->threads; ++thread) {
      if (!coroutines[thread].done) Switch(scheduler, coroutines[thread].place);
    }
  }
  Require(std::isnan(shared.back()), call->kernel, " wrote past its shared memory");
}

}  // namespace

int Thread() { return thread; }
int Block(int axis) { return block[axis]; }
int Blocks(int axis) { return call->blocks[axis]; }
float* Shared() { return shared.data(); }
void Barrier() { GiveWay(); }
void AtomicAdd(unsigned long long* total, unsigned long long term) { *total += term; }

// The worst that a GPU's clock can do.
long long Cycles() { return 0; }

// A copy spoils its target at once, and lands as late as it may. All ones is NaN in every type.
void CopyAsync(void* to, const void* from, int bytes, bool valid) {
  Require(
      (bytes == 4 || bytes == 8 || bytes == 16) && IsAligned(to, bytes) && IsAligned(from, bytes),
      call->kernel, " makes a copy that a GPU cannot");
  std::memset(to, 0xff, bytes);
  coroutines[thread].groups.back().push_back({to, valid ? from : nullptr, bytes});
}
void CommitCopies() { coroutines[thread].groups.emplace_back(); }
void AwaitCopiesBut(int pending) {
  for (auto& groups = coroutines[thread].groups; groups.size() > pending + 1u; groups.pop_front()) {
    for (const PendingCopy& copy : groups.front()) {
      copy.from ? std::memcpy(copy.to, copy.from, copy.bytes) : std::memset(copy.to, 0, copy.bytes);
    }
  }
}

// Lane 8 * i + r names row r of matrix i. Lane 4 * r + c gets its elements 2 * c and 2 * c + 1.
void LoadMatrices(const Half* row, bool transpose, unsigned (&fragments)[4]) {
  Require(IsAligned(row, 16), call->kernel, " loads a matrix that is not aligned");
  const auto of = Exchange({row});
  const auto element = [&](int i, int r, int c) -> unsigned {
    if (transpose) std::swap(r, c);
    Half bits;
    std::memcpy(&bits, static_cast<const Half*>(of(8 * i + r).row) + c, sizeof bits);
    return bits;
  };
  const int r = thread % 32 / 4, c = thread % 4 * 2;
  for (int i = 0; i < 4; ++i) fragments[i] = element(i, r, c) | element(i, r, c + 1) << 16;
}

void LoadMatrices(const float* row, float (&fragments)[4]) {
  unsigned bits[4];
  LoadMatrices(reinterpret_cast<const Half*>(row), false, bits);
  std::memcpy(fragments, bits, sizeof bits);
}

void MultiplyAdd(bool bfloat, const unsigned (&a)[4], const unsigned (&b)[2], float (&sums)[4]) {
  Half halves[12];
  std::memcpy(halves, a, sizeof a);
  std::memcpy(halves + 8, b, sizeof b);
  Coroutine::Offer offer{};
  for (int i = 0; i < 12; ++i)
    (i < 8 ? offer.a[i] : offer.b[i - 8]) = LoadNarrow(halves, bfloat ? kBF16 : kF16, i);
  const auto of = Exchange(offer);
  for (int i = 0; i < 4; ++i) {
    const int row = thread % 32 / 4, column = thread % 4 * 2 + i % 2;
    for (int k = 0; k < 16; ++k) {
      sums[i] += of(4 * row + k % 8 / 2).a[k / 8 * 4 + i / 2 * 2 + k % 2] *
                 of(4 * column + k % 8 / 2).b[k / 8 * 2 + k % 2];
    }
  }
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

}  // namespace convxla::gpu::kernels

namespace convxla::testing {

void Emulate(const gpu::KernelCall& launched, KernelBody launched_body) {
  using namespace gpu::kernels;
  call = &launched;
  body = launched_body;
  for (block[2] = 0; block[2] < launched.blocks[2]; ++block[2]) {
    for (block[1] = 0; block[1] < launched.blocks[1]; ++block[1]) {
      for (block[0] = 0; block[0] < launched.blocks[0]; ++block[0]) RunBlock();
    }
  }
}

}  // namespace convxla::testing
