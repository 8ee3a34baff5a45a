// What the engine sees of the CUDA back end. No CUDA header is needed to include this.
#ifndef OPS_GPU_CUDA_CUDA_DEVICE_H_
#define OPS_GPU_CUDA_CUDA_DEVICE_H_

#include <memory>
#include <string>
#include <vector>

#include "ops/core/device.h"

namespace convxla::cuda {

// Throws, saying what to install, if a library is missing or too old.
std::unique_ptr<Device> MakeDevice(void* stream, Allocator allocator);

// Why the libraries cannot be used, or "". It does not start the driver.
std::string Refusal();

// JSON: for the driver and each library, its version or why it can't be used.
std::string Survey();

// Those that are not cuDNN's engines. It needs no GPU and no library.
std::vector<std::string> AlgorithmNames();

void AddLibraryFolder(const std::string& folder);

}  // namespace convxla::cuda

#endif  // OPS_GPU_CUDA_CUDA_DEVICE_H_
