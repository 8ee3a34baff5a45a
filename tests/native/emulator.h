// Runs our GPU kernels on the host, and supplies what ops/gpu/kernels/intrinsics.h asks of a host.
#ifndef TESTS_NATIVE_EMULATOR_H_
#define TESTS_NATIVE_EMULATOR_H_

#include "ops/gpu/algorithms/kernel_queue.h"

namespace convxla::testing {

// A kernel's Run(), on its Arguments.
using KernelBody = void (*)(const void* arguments);

// For one thread at a time. Throws if the kernel writes past its shared memory.
void Emulate(const gpu::KernelCall& call, KernelBody body);

}  // namespace convxla::testing

#endif  // TESTS_NATIVE_EMULATOR_H_
