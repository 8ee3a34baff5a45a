#include "ops/gpu/rocm/kernel_compiler.h"

#include <memory>

#include "ops/core/error.h"
#include "ops/gpu/rocm/libraries.h"
#include "ops/gpu/runtime/kernel_source.h"

namespace convxla::gpu::rocm {

std::string CompileKernel(const std::string& kernel, int threads, const std::string& architecture) {
  const Hiprtc& hiprtc = GetHiprtc();
  const std::string source = KernelSource(kernel, threads);
  hiprtcProgram program;
  Check(hiprtc.hiprtcCreateProgram(&program, source.c_str(), "kernels.hip", 0, nullptr, nullptr),
        "hiprtcCreateProgram");
  const std::shared_ptr<void> owner(nullptr, [&](void*) { hiprtc.hiprtcDestroyProgram(&program); });
  const auto read = [&](auto get_size, auto get) {
    size_t size = 0;
    Check(get_size(program, &size), "reading hiprtc's output");
    std::string text(size, '\0');
    Check(get(program, text.data()), "reading hiprtc's output");
    return text;
  };
  const std::string target = "--offload-arch=" + architecture;
  // Without fused multiply-adds, the epilogue rounds as it does on the CPU.
  const char* options[] = {target.c_str(), "-std=c++17", "-O3", "-ffp-contract=off"};
  if (hiprtc.hiprtcCompileProgram(program, std::size(options), options) != HIPRTC_SUCCESS) {
    Fail(ErrorCode::kInternal, "hiprtc could not compile ", kernel, ": ",
         read(hiprtc.hiprtcGetProgramLogSize, hiprtc.hiprtcGetProgramLog).c_str());
  }
  return read(hiprtc.hiprtcGetCodeSize, hiprtc.hiprtcGetCode);
}

}  // namespace convxla::gpu::rocm
