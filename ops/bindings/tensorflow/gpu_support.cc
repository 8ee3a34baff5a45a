#include "ops/bindings/tensorflow/gpu_support.h"

#include <cstdio>

#include "ops/engine/engine.h"
#include "tensorflow/core/platform/env.h"
#include "tensorflow/core/util/port.h"

namespace convxla {
namespace {

std::string CudaRefusal() {
  // The engine takes a copy that is loaded, so TensorFlow's own search goes first. It ends at once
  // where there is no driver.
  for (const char* file : {"libcuda.so.1", "libcudnn.so.9", "libcublasLt.so.12", "libcublas.so.12",
                           "libnvrtc.so.12"}) {
    void* handle;
    if (!tensorflow::Env::Default()->LoadDynamicLibrary(file, &handle).ok()) break;
  }
  UseGpuBackEnd("CUDA");
  return GpuRefusal();
}

// Unlike the ordinary build, this one is only ever installed for a GPU, so its user is told.
std::string RocmRefusal() {
  UseGpuBackEnd("ROCm");
  const std::string refusal = GpuRefusal();
  if (!refusal.empty())
    std::fprintf(stderr, "tf_convxla: its ops will run on the CPU: %s\n", refusal.c_str());
  return refusal;
}

}  // namespace

extern "C" const char* convxla_why_no_gpu() {
  static const auto* const refusal =
      new std::string(tensorflow::IsBuiltWithROCm() ? RocmRefusal() : CudaRefusal());
  return refusal->c_str();
}

}  // namespace convxla
