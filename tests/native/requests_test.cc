// Whole graphs for several callers at once, for the thread sanitizer, and what callers must not do
// to one another.
#include <atomic>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <random>

#include "ops/core/error.h"
#include "ops/core/problem_text.h"
#include "ops/cpu/cpu_device.h"
#include "ops/cpu/quota.h"
#include "ops/engine/c_api.h"
#include "ops/engine/engine.h"
#include "ops/engine/sequence/sequence.h"
#include "ops/engine/sweeps/sweeps.h"
#include "ops/engine/tuner.h"
#include "tests/native/pool.h"

namespace convxla {
namespace {

using Tensors = std::vector<std::vector<float>>;

int failed = 0;

void Expect(bool condition, const std::string& what) {
  if (!condition) std::printf("FAILED: %s\n", what.c_str());
  failed += !condition;
}

Tensors Random(const std::vector<Shape>& shapes) {
  std::minstd_rand generator;
  Tensors tensors;
  for (const Shape& shape : shapes) {
    for (float& value : tensors.emplace_back(Elements(shape)))
      value = static_cast<int8_t>(generator()) / 400.f;
  }
  return tensors;
}

std::vector<void*> Addresses(Tensors& tensors) {
  std::vector<void*> addresses;
  for (std::vector<float>& tensor : tensors) addresses.push_back(tensor.data());
  return addresses;
}

// Whether each of `runs` gives several callers at once what it gives a lone one, while the settings
// change under them.
bool Agree(const std::vector<std::function<std::vector<float>(Device&)>>& runs) {
  Tensors expected;
  for (const auto& run : runs) expected.push_back(run(*MakeCpuDevice({}, nullptr)));
  Pool pool(2);
  std::atomic<int> wrong = 0;
  std::vector<std::thread> callers;
  for (size_t caller = 0; caller < 3; ++caller) {
    callers.emplace_back([&, caller] {
      for (size_t call = 0; call < 4; ++call) {
        const size_t which = (caller + call) % runs.size();
        const std::vector<float> result = runs[which](*MakeCpuDevice(pool.Handle(), nullptr));
        for (size_t i = 0; i < result.size(); ++i)
          wrong += !(std::abs(result[i] - expected[which][i]) <= 1e-3);
        if (caller == call) call ? convxla_clear() : convxla_set_kept_filter_limit(1 << 28);
      }
    });
  }
  for (std::thread& thread : callers) thread.join();
  return wrong == 0;
}

// An inverted residual block, a pooling and a plain layer.
Members Network(int64_t side) {
  const auto layer = [](const std::string& steps) {
    return ParseProgram("input f32 : 0; input f32 : 1;" + steps);
  };
  const std::string plain = "convolution f32 0 1 : 2 0 0 1 1 1 1 1;";
  return {{{"expand", layer(plain + "silu f32 2;"), {0, 1}, 5},
           {"depthwise", layer("convolution f32 0 1 : 2 0 1 1 1 1 1 1; tanh f32 2;"), {5, 2}, 6},
           {"project", layer(plain + "input f32 : 2; add f32 2 3;"), {6, 3, 0}, 7},
           {"pool", ParseProgram("input f32 : 0; max_pool f32 0 : 2 0 1 0 2 2 1 1 2 2 0;"), {7}, 8},
           {"last", layer(plain), {8, 4}, 9}},
          {{1, side, side, 8}, {1, 1, 8, 64}, {3, 3, 64, 1}, {1, 1, 64, 8}, {3, 3, 8, 8}},
          {9}};
}

void CheckSequences() {
  std::vector<std::function<std::vector<float>(Device&)>> runs;
  for (const int64_t side : {20, 96, 37}) {
    const Members members = Network(side);
    const auto sequence = std::make_shared<Sequence>(members, Timing::kOnBudget, 2);
    const auto inputs = std::make_shared<Tensors>(Random(members.shapes));
    runs.push_back([=](Device& device) {
      Tensors results{std::vector<float>(Elements(sequence->shape(0)), NAN)};
      sequence->Run({Addresses(*inputs).data(), nullptr, {}, device}, Addresses(results).data());
      return results[0];
    });
  }
  Expect(Agree(runs), "sequences");
}

// A norm's gradient.
void CheckSweeps() {
  const std::vector<Shape> shapes(2, {3, 40, 40, 48});
  const Sweeps sweeps(
      ParseProgram("input f32 : 0; input f32 : 1; sizes i32 : 0 1 2; average f32 0 2 : 0;"
                   "mul f32 0 1; average f32 4 2 : 0; sub f32 0 3; mul f32 1 5; sub f32 6 7;"),
      shapes, {8});
  const auto run = [&](Device& device) {
    Tensors buffers = Random(shapes);
    for (const Sweeps::Room& room : sweeps.rooms()) buffers.emplace_back(room.elements, NAN);
    sweeps.Run(Addresses(buffers).data(), device);
    return buffers[sweeps.results()[0].buffer];
  };
  Expect(Agree({run}), "sweeps");
}

bool IsPostponed(const std::string& text, Timing timing, Device& device) {
  return Tuner::Get().Choose(ParseProblem(text), Planner(device, {}), timing).record->postponed;
}

// The timing goes on only when another thread has its choice for a new size.
void CheckThatATimingStallsNobody() {
  struct Interrupted : cpu::CpuDevice {
    using CpuDevice::CpuDevice;
    double Time(const std::function<void()>& work) override {
      if (!other) {
        std::thread([&] {
          other = IsPostponed("in=9x9,c=3,k=6,filter=2", Timing::kOnBudget,
                              *MakeCpuDevice({}, nullptr));
        }).join();
      }
      return CpuDevice::Time(work);
    }
    std::optional<bool> other;
  };
  convxla_clear();
  const std::string text = "in=12x12,c=16,k=16,filter=3,pad=1";
  const cpu::AlgorithmList algorithms =
      MakeCpuDevice({}, nullptr)->Algorithms(ParseProblem(text), {});
  Interrupted device(algorithms, {}, nullptr);
  Expect(!IsPostponed(text, Timing::kAtOnce, device) && device.other == true, "a timing's lock");
}

void CheckThatOnlyALoneRequestTimes() {
  convxla_clear();
  const std::string text = "in=12x12,c=16,k=16,filter=3,pad=1";
  const auto device = MakeCpuDevice({}, nullptr);
  const TuningBudget::Request own(Tuner::Get().budget());
  {
    const TuningBudget::Request other(Tuner::Get().budget());
    Expect(IsPostponed(text, Timing::kOnBudget, *device), "a timing beside another request");
  }
  Expect(!IsPostponed(text, Timing::kOnBudget, *device), "a timing by itself");
}

double QuotaWith(const std::string& groups, std::map<std::string, std::string> files) {
  namespace fs = std::filesystem;
  std::string root = fs::temp_directory_path() / "quotaXXXXXX";
  Expect(mkdtemp(root.data()), "a temporary folder");
  files["../../../proc/self/cgroup"] = groups;
  for (const auto& [name, text] : files) {
    const fs::path path = fs::path(root + "/sys/fs/cgroup/" + name).lexically_normal();
    fs::create_directories(path.parent_path());
    std::ofstream(path) << text << "\n";
  }
  const double quota = cpu::ReadCpuQuota(root);
  fs::remove_all(root);
  return quota;
}

void CheckQuotas() {
  Expect(QuotaWith("0::/", {{"cpu.max", "150000 100000"}}) == 1.5, "a container's quota");
  Expect(QuotaWith("0::/", {{"cpu.max", "max 100000"}}) == INFINITY, "no quota");
  Expect(QuotaWith("0::/pods/a:b",
                   {{"pods/a:b/cpu.max", "400000 100000"}, {"pods/cpu.max", "200000 100000"}}) == 2,
         "a parent's quota");
  const std::string first_version = "5:cpuset:/\n4:cpu,cpuacct:/docker/1f\n0::/";
  for (const auto& [quota, cores] : {std::pair("25000", 0.5f), {"-1", INFINITY}}) {
    Expect(QuotaWith(first_version, {{"cpu/cpu.cfs_quota_us", quota},
                                     {"cpu/cpu.cfs_period_us", "50000"}}) == cores,
           Concat("version 1 with ", quota));
  }
  Expect(cpu::ReadCpuQuota("/nowhere") == INFINITY, "no cgroups");
}

}  // namespace
}  // namespace convxla

int main() {
  using namespace convxla;
  CheckSequences();
  CheckSweeps();
  CheckThatATimingStallsNobody();
  CheckThatOnlyALoneRequestTimes();
  CheckQuotas();
  std::printf("%d failed\n", failed);
  return failed > 0;
}
