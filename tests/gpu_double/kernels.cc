// Compiling, loading and launching kernels. An image from this NVRTC names a library for the host.
#include <cuda_runtime_api.h>
#include <elf.h>
#include <nvrtc.h>

#include <cstring>
#include <vector>

#include "tests/gpu_double/machine.h"
#include "tests/native/host_compiler.h"

using namespace gpu_double;

struct CUmod_st {
  CUcontext context;
  convxla::testing::KernelBody body = nullptr;  // Null for TensorFlow's and XLA's.
  size_t argument_bytes = 0;
  std::string cubin;
};
struct CUfunc_st : CUmod_st {
  std::string name;
};
struct _nvrtcProgram {
  std::string source, image;
};

namespace {

std::string mistaken_text, its_replacement;

nvrtcResult Compile(_nvrtcProgram& program) {
  if (const size_t at = program.source.find(mistaken_text); at != std::string::npos)
    program.source.replace(at, mistaken_text.size(), its_replacement);
  program.image = convxla::testing::CompileForHost(program.source);
  return program.image.empty() ? NVRTC_ERROR_COMPILATION : NVRTC_SUCCESS;
}

CUresult Load(CUmodule* module, const void* image) {
  if (!CurrentContext()) return CUDA_ERROR_INVALID_CONTEXT;
  CUmod_st& loaded = *(*module = new CUmod_st{CurrentContext()});
  const char* const text = static_cast<const char*>(image);
  if (!std::strncmp(text, ELFMAG, SELFMAG)) {
    const auto& header = *static_cast<const Elf64_Ehdr*>(image);
    loaded.cubin.assign(text, header.e_shoff + header.e_shnum * header.e_shentsize);
  } else if (const auto kernel = convxla::testing::LoadForHost(image)) {
    loaded.body = kernel->body;
    loaded.argument_bytes = kernel->argument_bytes;
  }
  return CUDA_SUCCESS;
}

// XLA keeps its constants in a cubin.
CUresult FindGlobal(const std::string& cubin, const char* name, CUdeviceptr* address,
                    size_t* bytes) {
  if (cubin.empty()) return CUDA_ERROR_NOT_FOUND;
  const char* const file = cubin.data();
  const auto& header = *reinterpret_cast<const Elf64_Ehdr*>(file);
  const auto* const sections = reinterpret_cast<const Elf64_Shdr*>(file + header.e_shoff);
  for (const Elf64_Shdr* table = sections; table < sections + header.e_shnum; ++table) {
    if (table->sh_type != SHT_SYMTAB) continue;
    const auto* const symbols = reinterpret_cast<const Elf64_Sym*>(file + table->sh_offset);
    for (size_t i = 0; i < table->sh_size / sizeof *symbols; ++i) {
      const Elf64_Sym& symbol = symbols[i];
      if (std::strcmp(file + sections[table->sh_link].sh_offset + symbol.st_name, name)) continue;
      if (bytes) *bytes = symbol.st_size;
      if (const CUresult status = cuMemAlloc(address, symbol.st_size + 1)) return status;
      const Elf64_Shdr& home = sections[symbol.st_shndx];
      if (home.sh_type == SHT_NOBITS) return CUDA_SUCCESS;
      return cuMemcpyHtoD(*address, file + home.sh_offset + symbol.st_value, symbol.st_size);
    }
  }
  return CUDA_ERROR_NOT_FOUND;
}

}  // namespace

// From now on the compiler reads that part of a source wrongly.
extern "C" void gpu_double_miscompile(const char* text, const char* replacement) {
  mistaken_text = text;
  its_replacement = replacement;
}

extern "C" CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z,
                                   unsigned threads, unsigned, unsigned, unsigned shared_bytes,
                                   CUstream stream, void** parameters, void**) {
  if (!function->body) {
    ++counts[kSkippedKernels];
    return CUDA_SUCCESS;
  }
  if (!x || !y || !z || x >> 31 || y >> 16 || z >> 16) return CUDA_ERROR_INVALID_VALUE;
  ++counts[kOwnKernels];
  const char* const given = static_cast<const char*>(parameters[0]);
  const std::vector<char> arguments(given, given + function->argument_bytes);
  Launch(stream, function->context, function->name, [=] {
    const convxla::gpu::KernelCall call{
        function->name, {x, y, z}, static_cast<int>(threads), shared_bytes, arguments.data()};
    convxla::Guarded([&] { convxla::testing::Emulate(call, function->body); },
                     [](auto, const char* message) { Misuse(message); });
  });
  return CUDA_SUCCESS;
}

// clang-format off
DRIVER(cuLaunchKernelEx, (const CUlaunchConfig*, CUfunction, void**, void**), ++counts[kSkippedKernels])
DRIVER(cuModuleLoadData, (CUmodule* module, const void* image), return Load(module, image))
DRIVER(cuModuleLoadFatBinary, (CUmodule* module, const void* image), return Load(module, image))
DRIVER(cuModuleLoadDataEx, (CUmodule* module, const void* image, unsigned, CUjit_option*, void**),
       return Load(module, image))
DRIVER(cuModuleUnload, (CUmodule module), delete module)
DRIVER(cuModuleGetFunction, (CUfunction* function, CUmodule module, const char* name),
       *function = new CUfunc_st{*module, name})
DRIVER(cuModuleGetGlobal, (CUdeviceptr* address, size_t* bytes, CUmodule module, const char* name),
       return FindGlobal(module->cubin, name, address, bytes))
DRIVER(cuFuncSetAttribute, (CUfunction, CUfunction_attribute, int), )
DRIVER(cuFuncGetAttribute, (int* value, CUfunction_attribute, CUfunction), *value = 0)
DRIVER(cuFuncSetCacheConfig, (CUfunction, CUfunc_cache), )
DRIVER(cuOccupancyMaxActiveBlocksPerMultiprocessor, (int* count, CUfunction, int, size_t), *count = 1)
DRIVER(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags,
       (int* count, CUfunction, int, size_t, unsigned), *count = 1)

// For TensorFlow's own kernels.
#define RUNTIME(...) GPU_DOUBLE(cudaError_t, __VA_ARGS__)
RUNTIME(cudaFuncGetAttributes, (cudaFuncAttributes* attributes, const void*),
        *attributes = {};
        attributes->maxThreadsPerBlock = 1024;
        attributes->ptxVersion = kComputeCapability)
RUNTIME(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags,
        (int* count, const void*, int, size_t, unsigned), *count = 1)
RUNTIME(cudaGetFuncBySymbol, (cudaFunction_t* function, const void*), *function = new CUfunc_st{})
RUNTIME(cudaLaunchKernel, (const void*, dim3, dim3, void**, size_t, cudaStream_t),
        ++counts[kSkippedKernels])
extern "C" void** __cudaRegisterFatBinary(void*) { return new void*; }
extern "C" void __cudaUnregisterFatBinary(void** handle) { delete handle; }
extern "C" void __cudaRegisterFatBinaryEnd() {}
extern "C" void __cudaRegisterVar() {}
extern "C" void __cudaRegisterFunction() {}
RUNTIME(__cudaPushCallConfiguration, (), )
RUNTIME(__cudaPopCallConfiguration, (), )

#define NVRTC(...) GPU_DOUBLE(nvrtcResult, __VA_ARGS__)
NVRTC(nvrtcVersion, (int* major, int* minor),
      *major = kCudaVersion / 1000; *minor = kCudaVersion % 1000 / 10)
extern "C" const char* nvrtcGetErrorString(nvrtcResult) { return "the host's compiler failed"; }
NVRTC(nvrtcGetNumSupportedArchs, (int* count), *count = 1)
NVRTC(nvrtcGetSupportedArchs, (int* architectures), *architectures = kComputeCapability)
NVRTC(nvrtcCreateProgram,
      (nvrtcProgram* program, const char* source, const char*, int, const char* const*,
       const char* const*),
      *program = new _nvrtcProgram{source})
NVRTC(nvrtcDestroyProgram, (nvrtcProgram* program), delete *program)
NVRTC(nvrtcCompileProgram, (nvrtcProgram program, int, const char* const*), return Compile(*program))
NVRTC(nvrtcGetProgramLogSize, (nvrtcProgram, size_t* size), *size = 1)
NVRTC(nvrtcGetProgramLog, (nvrtcProgram, char* log), *log = 0)
NVRTC(nvrtcGetCUBINSize, (nvrtcProgram program, size_t* size), *size = program->image.size() + 1)
NVRTC(nvrtcGetCUBIN, (nvrtcProgram program, char* image), std::strcpy(image, program->image.c_str()))
NVRTC(nvrtcGetPTXSize, (nvrtcProgram, size_t*), return NVRTC_ERROR_INVALID_PROGRAM)
NVRTC(nvrtcGetPTX, (nvrtcProgram, char*), return NVRTC_ERROR_INVALID_PROGRAM)
// clang-format on
