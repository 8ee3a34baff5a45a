#include "ops/gpu/runtime/library.h"

#include <dlfcn.h>

#include <mutex>
#include <vector>

#include "ops/core/error.h"

namespace convxla::gpu {
namespace {

std::mutex folders_mutex;
std::vector<std::string>& Folders() {
  static auto* const folders = new std::vector<std::string>;
  return *folders;
}

}  // namespace

void AddLibraryFolder(const std::string& folder) {
  const std::lock_guard<std::mutex> lock(folders_mutex);
  Folders().push_back(folder);
}

void* OpenLibrary(const std::string& file) {
  if (void* handle = dlopen(file.c_str(), RTLD_NOW | RTLD_NOLOAD)) return handle;
  const std::lock_guard<std::mutex> lock(folders_mutex);
  for (const std::string& folder : Folders()) {
    if (void* handle = dlopen((folder + "/" + file).c_str(), RTLD_NOW)) return handle;
  }
  return dlopen(file.c_str(), RTLD_NOW);
}

Library::Library(const std::string& file, const std::string& advice)
    : file_(file), advice_(advice), handle_(OpenLibrary(file)) {
  if (!handle_)
    Fail(ErrorCode::kFailedPrecondition, "cannot load ", file, " (", dlerror(), "). ", advice);
}

void* Library::Symbol(const char* name) const {
  void* symbol = dlsym(handle_, name);
  if (!symbol)
    Fail(ErrorCode::kFailedPrecondition, file_, " is too old: it has no ", name, ". ", advice_);
  return symbol;
}

void FailCall(bool out_of_memory, const char* what, const std::string& message) {
  Fail(out_of_memory ? ErrorCode::kResourceExhausted : ErrorCode::kInternal, what, ": ", message);
}

}  // namespace convxla::gpu
