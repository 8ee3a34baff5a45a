#ifndef OPS_GPU_RUNTIME_KERNEL_SOURCE_H_
#define OPS_GPU_RUNTIME_KERNEL_SOURCE_H_

#include <string>
#include <string_view>

namespace convxla::gpu {

// The text of a module with one kernel, as KernelCall names it. `more_kernels` are the vendor's
// own, and `qualifier` goes before the kernel's argument.
std::string KernelSource(const std::string& kernel, int threads, std::string_view more_kernels = "",
                         std::string_view qualifier = "");
// The kernel's name in that module, which profilers show.
std::string EntryName(const std::string& kernel);

}  // namespace convxla::gpu

#endif  // OPS_GPU_RUNTIME_KERNEL_SOURCE_H_
