#include "ops/cpu/onednn/library.h"

#include <dlfcn.h>

#include "ops/core/error.h"

namespace convxla::cpu::onednn {
namespace {

std::unique_ptr<Library> Open() {
  void* const handle = dlopen("libtensorflow_framework.so.2", RTLD_LAZY | RTLD_NOLOAD);
  if (!handle) return nullptr;
  auto library = std::make_unique<Library>();
#define CONVXLA_LOOK_UP(name)                                                \
  library->name = reinterpret_cast<decltype(&::name)>(dlsym(handle, #name)); \
  if (!library->name) return nullptr;
  CONVXLA_ONEDNN_FUNCTIONS(CONVXLA_LOOK_UP)
#undef CONVXLA_LOOK_UP
  // The thread pool's interface is a C++ class, which changes between releases.
  const dnnl_version_t& version = *library->dnnl_version();
  const bool usable = version.major == DNNL_VERSION_MAJOR && version.minor == DNNL_VERSION_MINOR &&
                      version.cpu_runtime == DNNL_RUNTIME_THREADPOOL &&
                      library->dnnl_engine_create(&library->engine, dnnl_cpu, 0) == dnnl_success &&
                      library->dnnl_primitive_attr_create(&library->own_scratch) == dnnl_success &&
                      library->dnnl_primitive_attr_set_scratchpad_mode(
                          library->own_scratch, dnnl_scratchpad_mode_user) == dnnl_success;
  return usable ? std::move(library) : nullptr;
}

}  // namespace

const Library* GetLibrary() {
  static const Library* const library = Open().release();
  return library;
}

void Check(dnnl_status_t status, const char* doing) {
  if (status == dnnl_success) return;
  Fail(status == dnnl_out_of_memory ? ErrorCode::kResourceExhausted : ErrorCode::kInternal,
       "oneDNN gave status ", static_cast<int>(status), " when ", doing);
}

}  // namespace convxla::cpu::onednn
