// What the engine sees of one vendor's GPUs. Each has a folder in ops/gpu, and a line in
// ops/engine/gpu_back_ends.cc.
#ifndef OPS_GPU_RUNTIME_BACK_END_H_
#define OPS_GPU_RUNTIME_BACK_END_H_

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "ops/core/device.h"
#include "ops/core/error.h"

namespace convxla::gpu {

struct BackEnd {
  std::string name;
  // Opens the libraries, and starts no driver. This and make_device throw, saying what to do, if
  // one is missing or too old.
  std::function<void()> require_libraries;
  std::function<std::unique_ptr<Device>(void* stream, Allocator allocator)> make_device;
  // For the GPU, the driver and each library, what gives its model or version, or else throws.
  std::vector<std::pair<const char*, std::function<std::string()>>> survey;
  // Those whose names are known without a GPU or a library.
  std::vector<std::string> algorithm_names;
};

// Stands in for one that the build has left out.
inline BackEnd Unavailable(const std::string& name, const std::string& why) {
  const auto fail = [=] {
    Fail(ErrorCode::kFailedPrecondition, "this build of tf_convxla has no ", name, " back end, ",
         why);
  };
  return {name, fail, [=](void*, Allocator) { return fail(), nullptr; }, {{"GPU", [=] {
                                                                             return fail(), "";
                                                                           }}}};
}

}  // namespace convxla::gpu

#endif  // OPS_GPU_RUNTIME_BACK_END_H_
