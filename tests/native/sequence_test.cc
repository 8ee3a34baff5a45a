// Random sequences against their members run one by one, for the sanitizers.
#include "ops/engine/sequence/sequence.h"

#include <cmath>
#include <cstdio>
#include <random>

#include "ops/core/error.h"
#include "ops/engine/engine.h"
#include "ops/engine/sequence/arena.h"
#include "ops/engine/sequence/thinning.h"

namespace convxla {
namespace {

std::mt19937 generator(1);

int64_t Between(int64_t low, int64_t high) { return low + generator() % (high - low + 1); }

// Value 0 is an image, and values 1 to 3 are filters with windows of those sizes.
Members RandomMembers() {
  const int64_t channels = Between(1, 10);
  Members members;
  members.shapes = {{Between(1, 2), Between(3, 20), Between(3, 20), channels}};
  for (const int64_t window : {1, 2, 3})
    members.shapes.push_back({window, window, channels, channels});
  std::vector<int> images = {0};
  for (int count = Between(2, 9); count > 0; --count) {
    const int source = images[images.size() - 1 - (images.size() > 1 && Between(0, 5) == 0)];
    const bool is_pointwise = Between(0, 1);
    const std::string head =
        Between(0, 4) == 0 ? "neg f32 0;"
                           : Concat("convolution f32 0 1 : 2 0 0 1 ", Between(1, 1 + is_pointwise),
                                    " ", Between(1, 2 + is_pointwise), " 1 1;");
    Member member{"member",
                  ParseProgram("input f32 : 0; input f32 : 1;" + head),
                  {source, is_pointwise ? 1 : static_cast<int>(Between(2, 3))},
                  static_cast<int>(members.shapes.size())};
    const Shape shape = members.Shaped(member).shape(2);
    const int side = images[Between(0, images.size() - 1)];
    if (members.shapes[side] == shape) {
      member.program = ParseProgram(ToString(member.program) + "input f32 : 2; add f32 2 3;");
      member.inputs.push_back(side);
    }
    if (count == 1 || Between(0, 7) == 0) members.outputs.push_back(member.result);
    images.push_back(member.result);
    members.shapes.push_back(shape);
    members.list.push_back(member);
  }
  return members;
}

bool Passes(Members members, Device& device) {
  std::vector<std::vector<float>> values;
  std::vector<const void*> data;
  for (const Shape& shape : members.shapes) {
    for (float& value : values.emplace_back(Elements(shape)))
      value = static_cast<int8_t>(generator()) / 500.f;
    data.push_back(values.back().data());
  }
  for (const Member& member : members.list) {
    std::vector<const void*> inputs;
    for (const int value : member.inputs) inputs.push_back(data[value]);
    Region(member.program, members.InputShapes(member), Timing::kNever)
        .Run({inputs.data(), nullptr, {}, device}, values[member.result].data());
  }
  std::vector<std::vector<float>> results;
  std::vector<void*> outputs;
  for (const int value : members.outputs)
    outputs.push_back(results.emplace_back(values[value].size(), NAN).data());
  members.shapes.resize(members.list[0].result);
  Arena::FreeSpares();  // So that it has the exact size.
  Sequence(members, Timing::kNever, 1).Run({data.data(), nullptr, {}, device}, outputs.data());
  for (size_t output = 0; output < results.size(); ++output) {
    const std::vector<float>& expected = values[members.outputs[output]];
    for (size_t i = 0; i < expected.size(); ++i) {
      if (!(std::fabs(results[output][i] - expected[i]) <= 1e-4)) return false;
    }
  }
  return true;
}

int Main() {
  constexpr int kExamples = 400;
  const auto device = MakeCpuDevice({}, nullptr);
  int failed = 0, thinned = 0;
  for (int i = 0; i < kExamples; ++i) {
    const Members members = RandomMembers();
    Members thin = members;
    Thin(thin);
    thinned += thin.shapes != members.shapes;
    if (Passes(members, *device)) continue;
    std::printf("FAILED: example %d\n", i);
    ++failed;
  }
  std::printf("%d of %d left pixels out, %d failed\n", thinned, kExamples, failed);
  return failed > 0 || thinned < kExamples / 4;
}

}  // namespace
}  // namespace convxla

int main() { return convxla::Main(); }
