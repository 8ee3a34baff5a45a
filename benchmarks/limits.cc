// The most that this machine's cores can do: fused multiply-adds, and copying memory.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <thread>
#include <vector>

namespace {

#if defined(__AVX512F__)
constexpr int kBytes = 64;
#elif defined(__AVX__)
constexpr int kBytes = 32;
#else
constexpr int kBytes = 16;
#endif
using Vector = float __attribute__((vector_size(kBytes)));
constexpr int kChains = 12;
constexpr long kSteps = 20'000'000;
volatile float sink;

void MultiplyAdd() {
  Vector sums[kChains];
  const Vector factor = Vector{} + sink;
  for (Vector& sum : sums) sum = Vector{} + sink;
  for (long step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
    for (Vector& sum : sums) sum = sum * factor + factor;
  }
#pragma GCC unroll 12
  for (const Vector& sum : sums) sink = sum[0] + sum[kBytes / 4 - 1];
}

// The median time of work(thread) on all threads at once.
template <class Work>
double Seconds(int threads, Work work) {
  std::vector<double> times;
  for (int round = 0; round < 9; ++round) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::thread> running;
    for (int i = 0; i < threads; ++i) running.emplace_back(work, i);
    for (std::thread& thread : running) thread.join();
    times.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

}  // namespace

int main() {
  const int cores = std::max(1u, std::thread::hardware_concurrency());
  const size_t share = (size_t{1} << 30) / cores / 128 * 128;
  std::vector<char> memory(share * cores, 1);
  for (const int threads : {1, cores}) {
    const double flops = 2. * kChains * (kBytes / 4) * kSteps * threads /
                         Seconds(threads, [](int) { MultiplyAdd(); });
    const double copy = Seconds(threads, [&](int i) {
      std::memcpy(&memory[i * share], &memory[i * share + share / 2], share / 2);
    });
    std::printf("%d thread(s): %.0f GFLOP/s of FMA; %.1f GB/s read and written when copying\n",
                threads, flops / 1e9, share * threads / copy / 1e9);
  }
}
