#include "ops/gpu/cuda/kernel_compiler.h"

#include <memory>
#include <vector>

#include "ops/core/error.h"
#include "ops/gpu/cuda/generations.h"
#include "ops/gpu/runtime/kernel_source.h"

namespace convxla::gpu::cuda {
namespace {

constexpr char kTensorCoreKernels[] =
#include "ops/gpu/kernels/nvidia.inc"
    ;

int NewestArchitectureUpTo(const Nvrtc& nvrtc, int compute_capability) {
  int count = 0, newest = 0;
  Check(nvrtc.nvrtcGetNumSupportedArchs(&count), "nvrtcGetNumSupportedArchs");
  std::vector<int> supported(count);
  Check(nvrtc.nvrtcGetSupportedArchs(supported.data()), "nvrtcGetSupportedArchs");
  for (int architecture : supported) {
    if (architecture <= compute_capability) newest = std::max(newest, architecture);
  }
  if (newest) return newest;
  Fail(ErrorCode::kFailedPrecondition, "NVRTC ", NvrtcVersion(), " no longer compiles for sm_",
       compute_capability, ". Install the CUDA 12 libraries: pip install 'tensorflow[and-cuda]'");
}

}  // namespace

std::string CompileKernel(const Nvrtc& nvrtc, const std::string& kernel, int threads,
                          int compute_capability) {
  const int architecture = NewestArchitectureUpTo(nvrtc, compute_capability);
  const bool exact = architecture == compute_capability;
  const std::string source = KernelSource(kernel, threads, kTensorCoreKernels,
                                          architecture >= kVolta ? "__grid_constant__" : "");
  nvrtcProgram program;
  Check(nvrtc.nvrtcCreateProgram(&program, source.c_str(), "kernels.cu", 0, nullptr, nullptr),
        "nvrtcCreateProgram");
  const std::shared_ptr<void> owner(nullptr, [&](void*) { nvrtc.nvrtcDestroyProgram(&program); });
  const auto read = [&](auto get_size, auto get) {
    size_t size = 0;
    Check(get_size(program, &size), "reading NVRTC's output");
    std::string text(size, '\0');
    Check(get(program, text.data()), "reading NVRTC's output");
    return text;
  };
  const std::string target = Concat(exact ? "-arch=sm_" : "-arch=compute_", architecture);
  // Without fused multiply-adds, the epilogue rounds as it does on the CPU.
  const char* options[] = {target.c_str(), "-std=c++17", "-fmad=false", "-default-device"};
  if (nvrtc.nvrtcCompileProgram(program, std::size(options), options) != NVRTC_SUCCESS) {
    Fail(ErrorCode::kInternal, "NVRTC could not compile ", kernel, ": ",
         read(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).c_str());
  }
  return exact ? read(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
               : read(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX);
}

}  // namespace convxla::gpu::cuda
