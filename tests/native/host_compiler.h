// Compiles the text of a GPU kernel for the emulator, with the host's compiler.
#ifndef TESTS_NATIVE_HOST_COMPILER_H_
#define TESTS_NATIVE_HOST_COMPILER_H_

#include <cstddef>
#include <optional>
#include <string>

#include "tests/native/emulator.h"

namespace convxla::testing {

struct HostKernel {
  KernelBody body = nullptr;
  size_t argument_bytes = 0;
};

// A text that stands for the image, or "" if the compiler fails. The library that it names stays
// beside the name that this one was opened under, for later processes.
std::string CompileForHost(const std::string& source);
// Nothing if the image is not one of those. Throws if its library is gone.
std::optional<HostKernel> LoadForHost(const void* image);

}  // namespace convxla::testing

#endif  // TESTS_NATIVE_HOST_COMPILER_H_
