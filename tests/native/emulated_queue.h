#ifndef TESTS_NATIVE_EMULATED_QUEUE_H_
#define TESTS_NATIVE_EMULATED_QUEUE_H_

#include <string>
#include <vector>

#include "ops/gpu/algorithms/kernel_queue.h"

namespace convxla::testing {

// Runs our GPU kernels on the host, on one thread at a time. It has only some instances of those
// that are templates, and throws for others.
class EmulatedQueue : public gpu::KernelQueue {
 public:
  void Launch(const gpu::KernelCall& call) override;
  const std::vector<std::string>& launched() const { return launched_; }

 private:
  std::vector<std::string> launched_;
};

}  // namespace convxla::testing

#endif  // TESTS_NATIVE_EMULATED_QUEUE_H_
