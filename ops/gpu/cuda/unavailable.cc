// Stands in for the back end where TensorFlow's wheel has no CUDA headers to build it with.
#include "ops/core/error.h"
#include "ops/core/json.h"
#include "ops/gpu/cuda/cuda_device.h"

namespace convxla::cuda {

constexpr char kReason[] =
    "this build of tf_convxla has no CUDA back end, because the TensorFlow that it was built with "
    "has no CUDA headers";

std::unique_ptr<Device> MakeDevice(void*, Allocator) {
  Fail(ErrorCode::kFailedPrecondition, kReason);
}
std::string Refusal() { return kReason; }
std::string Survey() { return json::Object({{"GPU", json::String(kReason)}}); }
std::vector<std::string> AlgorithmNames() { return {}; }
void AddLibraryFolder(const std::string&) {}

}  // namespace convxla::cuda
