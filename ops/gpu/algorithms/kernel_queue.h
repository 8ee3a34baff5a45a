// The host's side of our own kernels. Nothing in this folder needs a vendor's headers.
#ifndef OPS_GPU_ALGORITHMS_KERNEL_QUEUE_H_
#define OPS_GPU_ALGORITHMS_KERNEL_QUEUE_H_

#include <array>
#include <cstdint>
#include <string>

#include "ops/core/error.h"

namespace convxla::gpu {

struct KernelCall {
  const std::string& kernel;  // A class in the namespace `kernels`, as C++.
  std::array<int64_t, 3> blocks;
  int threads;  // This and the next are the same in every call of a kernel.
  int64_t shared_bytes;
  const void* arguments;
};

// A GPU's Device is also one of these.
class KernelQueue {
 public:
  virtual ~KernelQueue() = default;
  virtual void Launch(const KernelCall& call) = 0;
};

template <class... Numbers>
std::string Instance(const char* name, Numbers... numbers) {
  std::string text = Concat(name, "<");
  ((text += Concat(static_cast<int64_t>(numbers), ", ")), ...);
  return text.replace(text.size() - 2, 2, ">");
}

}  // namespace convxla::gpu

#endif  // OPS_GPU_ALGORITHMS_KERNEL_QUEUE_H_
