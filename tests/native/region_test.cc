// Regions of random sizes, band by band and whole, with buffers of the exact size so that the
// sanitizers see any stray access.
#include "ops/engine/region/region.h"

#include <cmath>
#include <cstdio>
#include <random>
#include <thread>

#include "ops/core/error.h"
#include "ops/cpu/instruction_set.h"
#include "ops/engine/engine.h"
#include "ops/engine/tuner.h"

namespace convxla {
namespace {

std::mt19937 generator(1);

int64_t Between(int64_t low, int64_t high) { return low + generator() % (high - low + 1); }

struct Example {
  std::string program;
  std::vector<Shape> inputs;
  int convolutions;
};

// So many rows that the widest tensor is larger than two cores' caches.
Shape LargeImage(int64_t channels, int64_t widest) {
  const int64_t batch = Between(1, 3), width = Between(9, 21);
  return {batch, 600'000 / (batch * width * widest) + Between(1, 9), width, channels};
}

Example Bottleneck() {
  const int64_t wide = Between(17, 50), window = Between(2, 3), stride = Between(1, 2);
  const Shape x = LargeImage(Between(3, 9), wide);
  const int64_t narrow = Between(8, 20);
  const auto geometry = [](bool depthwise, int64_t stride) {
    return Concat(" : 2 0 ", depthwise, " 1 ", stride, " ", stride, " 1 1;");
  };
  return {Concat("input f32 : 0; input f32 : 1; input f32 : 2; input f32 : 3; input f32 : 4; input "
                 "f32 : 5;",
                 "convolution f32 0 1", geometry(false, 1), "silu f32 6;", "convolution f32 7 2",
                 geometry(true, stride), "mul f32 8 4; tanh f32 9;", "convolution f32 10 3",
                 geometry(false, 1), "add f32 11 5;"),
          {x,
           {1, 1, x[3], wide},
           {window, window, wide, 1},
           {1, 1, wide, narrow},
           {x[0], 1, 1, wide},
           {x[0], (x[1] + stride - 1) / stride, (x[2] + stride - 1) / stride, narrow}},
          3};
}

Example NormBeforeDense() {
  const Shape first = LargeImage(Between(8, 40), 16);
  const Shape second = {first[0], first[1], first[2], Between(8, 19)};
  const int64_t channels = first[3] + second[3];
  return {
      "input f32 : 0; input f32 : 1; input f32 : 2; input f32 : 3; concat f32 0 1;"
      "row_mean f32 4; sub f32 4 5; mul f32 6 2; relu f32 7; dense f32 8 3;",
      {first, second, {channels}, {channels, Between(8, 24)}},
      1};
}

// Counts the examples that ran in bands.
bool Passes(const Example& example, Device& device, int& banded) {
  std::vector<std::vector<float>> tensors;
  std::vector<const void*> inputs;
  for (const Shape& shape : example.inputs) {
    for (float& value : tensors.emplace_back(Elements(shape)))
      value = static_cast<int8_t>(generator()) / 200.f;
    inputs.push_back(tensors.back().data());
  }
  const Region region(ParseProgram(example.program), example.inputs, Timing::kNever,
                      device.threads());
  const auto run = [&](bool deterministic) {
    std::vector<float> result(Elements(region.shape()), NAN);
    region.Run({inputs.data(), nullptr, {"", true, deterministic}, device}, result.data());
    return result;
  };
  const std::vector<float> whole = run(true);
  const int64_t runs = Tuner::Get().counters().runs;
  const std::vector<float> actual = run(false);
  banded += Tuner::Get().counters().runs - runs > example.convolutions;
  for (size_t i = 0; i < whole.size(); ++i) {
    if (std::fabs(actual[i] - whole[i]) <= 1e-4) continue;
    std::printf("FAILED: element %zu of %s on %s\n", i, example.program.c_str(),
                Concat(example.inputs[0]).c_str());
    return false;
  }
  return true;
}

int Main() {
  constexpr int kExamples = 24;
  int failed = 0, banded = 0;
  for (int i = 0; i < kExamples; ++i) {
    cpu::SetActiveKernels(cpu::SupportedKernels()[i / 3 % cpu::SupportedKernels().size()].name);
    std::vector<std::thread> threads;
    const ThreadPool pool = {
        1 + i % 2, [&](std::function<void()> task) { threads.emplace_back(std::move(task)); }};
    failed +=
        !Passes(i % 3 ? Bottleneck() : NormBeforeDense(), *MakeCpuDevice(pool, nullptr), banded);
    for (std::thread& thread : threads) thread.join();
  }
  std::printf("%d of %d ran in bands, %d failed\n", banded, kExamples, failed);
  return failed > 0 || banded < kExamples / 2;
}

}  // namespace
}  // namespace convxla

int main() { return convxla::Main(); }
