// The back end's compiler for any kernel, also those that the C API does not reach.
#include <elf.h>

#include "ops/core/error.h"
#include "ops/gpu/rocm/kernel_compiler.h"
#include "ops/gpu/runtime/kernel_source.h"

using namespace convxla;

// Gives "" or what is wrong.
extern "C" const char* compile_kernel(const char* kernel, int threads, const char* architecture) {
  static std::string fault;
  fault.clear();
  Guarded(
      [&] {
        const std::string code = gpu::rocm::CompileKernel(kernel, threads, architecture);
        Require(code.size() > sizeof(Elf64_Ehdr) &&
                    reinterpret_cast<const Elf64_Ehdr*>(code.data())->e_machine == EM_AMDGPU,
                "it is no code object");
        Require(code.find(gpu::EntryName(kernel) + ".kd") != code.npos, "the kernel is not in it");
      },
      [](ErrorCode, const char* message) { fault = message; });
  return fault.c_str();
}
