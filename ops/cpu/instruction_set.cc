#include "ops/cpu/instruction_set.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "ops/core/error.h"

#if defined(__aarch64__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#else
#include <cpuid.h>
#include <sys/syscall.h>
#endif

namespace convxla::cpu {

// clang-format off
namespace portable { void AddKernels(Kernels& kernels); }
namespace avx2 { void AddKernels(Kernels& kernels); }
namespace avx512 { void AddKernels(Kernels& kernels); }
namespace avx512_vnni { void AddInt8Kernels(Kernels& kernels); }
namespace avx2_vnni { void AddInt8Kernels(Kernels& kernels); }
namespace avx512_bf16 { void AddBfloat16Kernels(Kernels& kernels); }
namespace amx { void AddAmxKernels(Kernels& kernels); }
namespace neon_bf16 { void AddBfloat16Kernels(Kernels& kernels); }
namespace neon_dot { void AddInt8Kernels(Kernels& kernels); }
// clang-format on

bool narrows_to_bfloat16 = false;

namespace {

#if defined(__x86_64__) && !defined(CONVXLA_PORTABLE_ONLY)
// Linux lets a process use the tiles once it has asked, as they make each signal's frame larger.
bool MayUseAmx() {
  constexpr unsigned kBfloat16AndInt8Tiles = 1 << 22 | 1 << 24 | 1 << 25;
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  unsigned features = 0, unused;
  __get_cpuid_count(7, 0, &unused, &unused, &unused, &features);
  return (features & kBfloat16AndInt8Tiles) == kBfloat16AndInt8Tiles &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}
#endif

std::vector<Kernels> Detect() {
  std::vector<Kernels> sets;
  // Each set starts as a copy of the one before, and replaces what it does better. Tuning files
  // hold the names, so a newer instruction joins the set that its processors already had.
  const auto add = [&](const char* name, void (*replace)(Kernels&)) {
    sets.push_back(sets.empty() ? Kernels{} : sets.back());
    sets.back().name = name;
    replace(sets.back());
  };
#if defined(__aarch64__)
  add("neon", portable::AddKernels);
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) add("neon_dot", neon_dot::AddInt8Kernels);
  constexpr unsigned long kHasBfloat16 = 1 << 14;
  if (getauxval(AT_HWCAP2) & kHasBfloat16) neon_bf16::AddBfloat16Kernels(sets.back());
#else
  add("portable", portable::AddKernels);
#endif
#if defined(__x86_64__) && !defined(CONVXLA_PORTABLE_ONLY)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !__builtin_cpu_supports("bmi2")) {
    return sets;
  }
  add("avx2", avx2::AddKernels);
  constexpr unsigned kHasAvxVnni = 1 << 4, kHasAvx512Bf16 = 1 << 5;
  unsigned features = 0, unused;
  __get_cpuid_count(7, 1, &features, &unused, &unused, &unused);
  if (features & kHasAvxVnni) avx2_vnni::AddInt8Kernels(sets.back());
  if (!__builtin_cpu_supports("avx512vl") || !__builtin_cpu_supports("avx512bw") ||
      !__builtin_cpu_supports("avx512dq")) {
    return sets;
  }
  add("avx512", avx512::AddKernels);
  if (!__builtin_cpu_supports("avx512vnni")) return sets;
  add("avx512_vnni", avx512_vnni::AddInt8Kernels);
  if (!(features & kHasAvx512Bf16)) return sets;
  narrows_to_bfloat16 = true;
  Kernels& best = sets.back();
  avx512_bf16::AddBfloat16Kernels(best);
  // A Xeon issues half as many of them as of multiply-adds.
  if (__builtin_cpu_is("intel")) best.bf16_images.slowness = best.bf16_channels.slowness *= 2;
  if (MayUseAmx()) amx::AddAmxKernels(best);
#endif
  return sets;
}

size_t IndexOf(const std::string& name) {
  std::string names;
  for (size_t i = 0; i < SupportedKernels().size(); ++i) {
    if (name == SupportedKernels()[i].name) return i;
    names += Concat(i ? ", " : "", SupportedKernels()[i].name);
  }
  Fail(ErrorCode::kInvalidArgument, "TF_CONVXLA_ISA: this processor has no instruction set '", name,
       "'; choose from ", names);
}

size_t& Active() {
  static size_t index = [] {
    const char* name = std::getenv("TF_CONVXLA_ISA");
    return name && *name ? IndexOf(name) : SupportedKernels().size() - 1;
  }();
  return index;
}

}  // namespace

const std::vector<Kernels>& SupportedKernels() {
  static const auto* const sets = new std::vector<Kernels>(Detect());
  return *sets;
}

size_t ActiveKernelsIndex() { return Active(); }
void SetActiveKernels(const std::string& name) { Active() = IndexOf(name); }

std::string ProcessorName() {
  // Virtual machines often hide the model's name, so its number goes in too. Arm has only numbers.
  const std::string keys[] = {"model name", "cpu family", "model", "CPU implementer", "CPU part"};
  std::string values[std::size(keys)], line;
  for (std::ifstream info("/proc/cpuinfo"); std::getline(info, line) && !line.empty();) {
    const size_t colon = line.find(": ");
    if (colon == line.npos) continue;
    const std::string key = line.substr(0, line.find_last_not_of(" \t", colon - 1) + 1);
    const size_t i = std::find(keys, std::end(keys), key) - keys;
    if (i < std::size(keys)) values[i] = line.substr(colon + 2);
  }
  std::string name = values[0].empty() ? "CPU" : values[0];
  for (size_t i = 1; i < std::size(keys); i += 2) {
    if (!values[i].empty()) name += Concat(" ", values[i], "/", values[i + 1]);
  }
  return name;
}

int64_t CacheBytes() {
  static const int64_t bytes = [] {
    const int64_t reported = sysconf(_SC_LEVEL2_CACHE_SIZE);
    return std::clamp<int64_t>(reported > 0 ? reported : 512 << 10, 256 << 10, 2 << 20);
  }();
  return bytes;
}

Balance ProcessorBalance() {
#if defined(__x86_64__)
  // A Xeon core multiplies two whole vectors in a cycle, and draws about 10 GB/s from the shared
  // cache or from memory. The figures are fitted to timings on Ice Lake.
  if (__builtin_cpu_is("intel") && ActiveKernels().f32.lanes == 16) return {3, 2, 0.75};
  // Zen 5 multiplies twice as much as Zen 4 in a cycle, and stores little more.
  static const bool is_zen_5 = [] {
    constexpr unsigned kFamily = 0x1a;
    unsigned version = 0, unused;
    __get_cpuid(1, &version, &unused, &unused, &unused);
    return __builtin_cpu_is("amd") && (version >> 8 & 0xf) + (version >> 20 & 0xff) >= kFamily;
  }();
  if (is_zen_5 && ActiveKernels().f32.lanes == 16) return {1.5, 1.6, 1.5};
#endif
  return {};
}

}  // namespace convxla::cpu
