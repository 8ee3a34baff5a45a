#ifndef OPS_CPU_ONEDNN_PRIMITIVES_H_
#define OPS_CPU_ONEDNN_PRIMITIVES_H_

#include <initializer_list>
#include <mutex>
#include <string>

#include "ops/core/problem.h"
#include "ops/cpu/call.h"
#include "ops/cpu/onednn/library.h"

namespace convxla::cpu::onednn {

// One of oneDNN's primitives. Its code is generated on its first run.
class Operation {
 public:
  struct Argument {
    int role;  // DNNL_ARG_SRC, say.
    const void* data;
  };

  // A convolution on the caller's channels-last images, with the filter in a layout of oneDNN's
  // choice. It has no epilogue, and a forward one gives `sums`. Throws if there is no such thing.
  static Operation Convolution(const Problem& problem, DType sums, int threads);
  // Copies the caller's filter to the convolution's layout; for a filter gradient, the other way.
  static Operation FilterCopy(const Problem& problem, const Operation& convolution);

  std::string implementation() const;
  int64_t bytes(int role) const;
  // Equal for equal layouts.
  std::string layout(int role) const;

  // `scratch` holds bytes(DNNL_ARG_SCRATCHPAD).
  void Run(const Call& call, std::initializer_list<Argument> arguments, void* scratch) const;

 private:
  Operation(Owned<dnnl_primitive_desc> description, int threads)
      : description_(std::move(description)), threads_(threads) {}
  const_dnnl_memory_desc_t Tensor(int role) const;

  Owned<dnnl_primitive_desc> description_;
  int threads_;
  mutable std::once_flag generated_;
  mutable Owned<dnnl_primitive> primitive_{nullptr, nullptr};
};

}  // namespace convxla::cpu::onednn

#endif  // OPS_CPU_ONEDNN_PRIMITIVES_H_
