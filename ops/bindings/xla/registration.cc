// Makes the handlers known to TensorFlow's XLA, and TensorFlow known to them.
#define EIGEN_USE_THREADS

#include "ops/bindings/attributes.h"
#include "ops/bindings/xla/custom_call.h"
#include "ops/bindings/xla/handlers.h"
#include "tensorflow/core/util/determinism.h"
#include "unsupported/Eigen/CXX11/Tensor"
#include "xla/debug_options_flags.h"
#include "xla/ffi/api/c_api_internal.h"
#include "xla/ffi/api/ffi.h"
#include "xla/stream_executor/device_address_allocator.h"

// Its header needs MLIR's, which TensorFlow 2.21 does not ship.
namespace xla::ffi {
const XLA_FFI_Api* GetXlaFfiApi();
}

namespace convxla {
namespace {

bool IsDeterministic(bool on_gpu) {
  if (tf::OpDeterminismRequired()) return true;
  if (!on_gpu) return false;
  static const bool by_flags = [] {
    const xla::DebugOptions flags = xla::GetDebugOptionsFromFlags();
    return flags.xla_gpu_deterministic_ops() || flags.xla_gpu_exclude_nondeterministic_ops();
  }();
  return by_flags;
}

// The internal API has no versions, so that of another XLA in the process, such as JAX's, is left
// alone.
bool IsTensorFlows(const XLA_FFI_Api* api) { return api == xla::ffi::GetXlaFfiApi(); }

Allocator AllocatorOf(const XLA_FFI_Api* api, void* call_context) {
  if (!IsTensorFlows(api)) return nullptr;
  const auto context = static_cast<decltype(XLA_FFI_CallFrame::ctx)>(call_context);
  void* found = nullptr;
  Require(!api->internal_api->XLA_FFI_INTERNAL_DeviceMemoryAllocator_Get(context, &found) && found,
          "XLA has no allocator for the call");
  const int ordinal = api->internal_api->XLA_FFI_INTERNAL_DeviceOrdinal_Get(context);
  return [allocator = static_cast<stream_executor::DeviceAddressAllocator*>(found),
          ordinal](int64_t bytes) -> Memory {
    auto block = allocator->Allocate(ordinal, bytes, /*retry_on_failure=*/false);
    if (!block.ok()) return nullptr;
    const auto owner = std::make_shared<decltype(block)::value_type>(*std::move(block));
    return Memory(owner, owner->ptr()->opaque());
  };
}

const void* PoolIdentity(const XLA_FFI_Api* api, void* call_context) {
  if (!IsTensorFlows(api)) return nullptr;
  const auto context = static_cast<decltype(XLA_FFI_CallFrame::ctx)>(call_context);
  void* found = nullptr;
  Require(!api->internal_api->XLA_FFI_INTERNAL_IntraOpThreadPool_Get(context, &found),
          "XLA has no thread pool for the call");
  return found ? static_cast<const Eigen::ThreadPoolDevice*>(found)->getPool() : nullptr;
}

XLA_FFI_REGISTER_HANDLER(xla::ffi::GetXlaFfiApi(), kCustomCallTarget, "Host", convxla_xla_cpu);
XLA_FFI_REGISTER_HANDLER(xla::ffi::GetXlaFfiApi(), kCustomCallTarget, "CUDA", convxla_xla_gpu);
XLA_FFI_REGISTER_HANDLER(xla::ffi::GetXlaFfiApi(), kCustomCallTarget, "ROCM", convxla_xla_gpu);
[[maybe_unused]] const bool kHooksAreSet =
    (convxla_set_xla_hooks({IsDeterministic, AllocatorOf, PoolIdentity}), true);

}  // namespace
}  // namespace convxla
