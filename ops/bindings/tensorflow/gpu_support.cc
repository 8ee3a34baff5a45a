#include "ops/bindings/tensorflow/gpu_support.h"

#include "ops/engine/engine.h"
#include "tensorflow/core/platform/env.h"

namespace convxla {

extern "C" const char* convxla_why_no_gpu() {
  static const std::string& refusal = []() -> const std::string& {
    // The engine takes a copy that is loaded, so TensorFlow's own search goes first. It ends at
    // once where there is no driver.
    for (const char* file : {"libcuda.so.1", "libcudnn.so.9", "libcublasLt.so.12",
                             "libcublas.so.12", "libnvrtc.so.12"}) {
      void* handle;
      if (!tensorflow::Env::Default()->LoadDynamicLibrary(file, &handle).ok()) break;
    }
    return GpuRefusal();
  }();
  return refusal.c_str();
}

}  // namespace convxla
