#include "ops/gpu/runtime/kernel_source.h"

#include <cctype>

#include "ops/core/error.h"

namespace convxla::gpu {

constexpr char kPortableKernels[] =
#include "ops/gpu/kernels/portable.inc"
    ;

std::string KernelSource(const std::string& kernel, int threads, std::string_view more_kernels,
                         std::string_view qualifier) {
  return Concat(kPortableKernels, more_kernels,
                "using namespace convxla::gpu::kernels;\nusing Kernel = ", kernel,
                ";\nextern \"C\" __global__ void __launch_bounds__(", threads, ") ",
                EntryName(kernel), "(", qualifier,
                " const Kernel::Arguments a) { Kernel::Run(a); }\n");
}

std::string EntryName(const std::string& kernel) {
  std::string name = "convxla_";
  for (const unsigned char c : kernel) {
    if (c != ' ' && c != '>') name += std::isalnum(c) ? c : '_';
  }
  return name;
}

}  // namespace convxla::gpu
