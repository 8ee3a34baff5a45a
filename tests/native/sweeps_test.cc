// Sweeps and pooling gradients of random sizes, with buffers of the exact size so that the
// sanitizers see any stray access.
#include "ops/engine/sweeps/sweeps.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <random>
#include <thread>

#include "ops/core/error.h"
#include "ops/cpu/instruction_set.h"
#include "ops/engine/engine.h"
#include "ops/engine/region/region.h"

namespace convxla {
namespace {

using Tensors = std::vector<std::vector<float>>;

std::mt19937 generator(1);
int failed = 0;

int64_t Between(int64_t low, int64_t high) { return low + generator() % (high - low + 1); }

void Expect(bool condition, const std::string& what) {
  if (!condition) std::printf("FAILED: %s\n", what.c_str());
  failed += !condition;
}

// Eighths, whose sums are exact in any order.
Tensors Random(const std::vector<Shape>& shapes) {
  Tensors tensors;
  for (const Shape& shape : shapes) {
    for (float& value : tensors.emplace_back(Elements(shape))) value = Between(-8, 8) / 8.f;
  }
  return tensors;
}

template <class Body>
void WithThreads(int count, Body body) {
  std::vector<std::thread> threads;
  body(*MakeCpuDevice(
      {count, [&](std::function<void()> task) { threads.emplace_back(std::move(task)); }},
      nullptr));
  for (std::thread& thread : threads) thread.join();
}

// Every input that can be overwritten is.
Tensors Run(const Sweeps& sweeps, Tensors memory, int threads) {
  std::vector<size_t> places(memory.size());
  std::iota(places.begin(), places.end(), 0);
  for (const Sweeps::Room& room : sweeps.rooms()) {
    places.push_back(room.donor < 0 ? memory.size() : room.donor);
    if (room.donor < 0) memory.emplace_back(room.elements, NAN);
  }
  std::vector<void*> buffers;
  for (const size_t place : places) buffers.push_back(memory[place].data());
  WithThreads(threads, [&](Device& device) { sweeps.Run(buffers.data(), device); });
  Tensors results;
  for (const Sweeps::Result& result : sweeps.results())
    results.push_back(memory[places[result.buffer]]);
  return results;
}

// The element of a tensor that is broadcast to an element of `shape`, after a shift by `begin`.
int64_t Place(int64_t element, const Shape& shape, const Shape& own,
              const Shape& begin = Shape(4)) {
  int64_t place = 0, stride = 1;
  for (int axis = 3; axis >= 0; stride *= own[axis], element /= shape[axis--])
    place += own[axis] == 1 ? 0 : (element % shape[axis] + begin[axis]) * stride;
  return place;
}

std::string Sizes(const Shape& numbers) {
  std::string text = "sizes i32 :";
  for (const int64_t number : numbers) text += Concat(" ", number);
  return text + ";";
}

// g = a * crop(b) + c, two sums of g, and g plus the first, for any axes and broadcasts.
void CheckSums() {
  Shape shape, c, axes[2], sums[2], whole, begin;
  const int64_t long_axis = Between(0, 3);
  for (int axis = 0; axis < 4; ++axis) {
    shape.push_back(axis == long_axis ? Between(1, 1300) : Between(1, 6));
    c.push_back(Between(0, 1) ? shape[axis] : 1);
    begin.push_back(Between(0, 3) == 0);
    whole.push_back(shape[axis] + begin[axis] * Between(1, 2));
    for (int i = 0; i < 2; ++i) {
      if (Between(0, 1)) axes[i].push_back(axis);
      sums[i].push_back(!axes[i].empty() && axes[i].back() == axis ? 1 : shape[axis]);
    }
  }
  const std::string text =
      Concat("input f32 : 0; input f32 : 1; input f32 : 2;", Sizes(begin), Sizes(shape),
             Sizes(axes[0]), Sizes(axes[1]), "crop f32 1 3 4; mul f32 0 7; add f32 8 2;",
             "sum f32 9 5 : 1; sum f32 9 6 : 0; add f32 9 10;");
  const Tensors inputs = Random({shape, whole, c});
  Tensors expected{
      std::vector<float>(Elements(sums[0])), std::vector<float>(Elements(sums[1])), {}};
  for (int64_t i = 0; i < Elements(shape); ++i) {
    const float g =
        inputs[0][i] * inputs[1][Place(i, shape, whole, begin)] + inputs[2][Place(i, shape, c)];
    for (int k = 0; k < 2; ++k) expected[k][Place(i, shape, sums[k])] += g;
    expected[2].push_back(g);
  }
  for (int64_t i = 0; i < Elements(shape); ++i)
    expected[2][i] += expected[0][Place(i, shape, sums[0])];
  const Sweeps sweeps(ParseProgram(text), {shape, whole, c}, {10, 11, 12});
  Expect(Run(sweeps, inputs, Between(1, 3)) == expected, Concat(text, " on ", shape, " and ", c));
}

// A norm's gradient, from dy and x.
void CheckPassesAndThreads() {
  const Shape shape{Between(2, 5), Between(20, 40), Between(20, 40), Between(16, 90)};
  const Sweeps sweeps(
      ParseProgram("input f32 : 0; input f32 : 1; sizes i32 : 0 1 2; tanh f32 1;"
                   "mul f32 0 3; average f32 4 2 : 0; mul f32 4 1; average f32 6 2 : 0;"
                   "sub f32 4 5; mul f32 1 7; sub f32 8 9;"),
      {shape, shape}, {5, 7, 10});
  Expect(sweeps.CountPasses(Elements(shape)) == 2, Concat("two passes over ", shape));
  const auto is_new = [&](const Sweeps::Room& room) {
    return room.elements == Elements(shape) && room.donor < 0;
  };
  Expect(std::none_of(sweeps.rooms().begin(), sweeps.rooms().end(), is_new), "no new tensor");
  const Tensors inputs = Random({shape, shape});
  Expect(Run(sweeps, inputs, 1) == Run(sweeps, inputs, Between(2, 7)),
         Concat("the same bits on ", shape));
}

void CheckMaxPoolGradient() {
  const int64_t window = Between(1, 5), stride = Between(1, 3);
  const Shape shape{Between(1, 2), Between(5, 70), Between(5, 40), Between(8, 70)};
  const std::string numbers = Concat(" : 2 0 1 ", Between(0, 1), " ", stride, " ", stride, " 1 1 ",
                                     window, " ", window, " 0;");
  const Region pool(ParseProgram("input f32 : 0; max_pool f32 0" + numbers), {shape},
                    Timing::kNever);
  const Region gradient(
      ParseProgram("input f32 : 0; input f32 : 1; input f32 : 2; max_pool_gradient f32 2 0 1" +
                   numbers),
      {shape, pool.shape(), pool.shape()}, Timing::kNever);
  Tensors t = Random({shape, pool.shape(), pool.shape(), shape});
  const void* const inputs[] = {t[0].data(), t[1].data(), t[2].data()};
  WithThreads(2, [&](Device& device) {
    pool.Run({inputs, nullptr, {}, device}, t[1].data());
    gradient.Run({inputs, nullptr, {}, device}, t[3].data());
  });
  const Problem problem = pool.program().ProblemOf(1);
  const Shape& out = pool.shape();
  std::vector<float> expected(Elements(shape));
  for (int64_t i = 0; i < Elements(out); ++i) {
    const int64_t pixel = i / out[3], image = pixel / out[2] / out[1];
    for (int64_t tap = 0; tap < window * window; ++tap) {
      const int64_t y = pixel / out[2] % out[1] * stride - problem.axes[1].pad_low + tap / window;
      const int64_t x = pixel % out[2] * stride - problem.axes[2].pad_low + tap % window;
      const int64_t at = ((image * shape[1] + y) * shape[2] + x) * shape[3] + i % out[3];
      if (y < 0 || y >= shape[1] || x < 0 || x >= shape[2] || t[0][at] != t[1][i]) continue;
      expected[at] += t[2][i];
      break;
    }
  }
  Expect(t[3] == expected, Concat("max_pool_gradient", numbers, " on ", shape));
}

}  // namespace
}  // namespace convxla

int main() {
  using namespace convxla;
  for (int i = 0; i < 600; ++i) {
    cpu::SetActiveKernels(cpu::SupportedKernels()[i / 20 % cpu::SupportedKernels().size()].name);
    CheckSums();
    if (i % 10 == 0) CheckMaxPoolGradient();
    if (i % 20 == 0) CheckPassesAndThreads();
  }
  std::printf("%d failed\n", failed);
  return failed > 0;
}
