// The XLA FFI handlers of the custom call that custom_call.h describes.
#ifndef OPS_BINDINGS_XLA_HANDLERS_H_
#define OPS_BINDINGS_XLA_HANDLERS_H_

#include "ops/core/device.h"
#include "xla/ffi/api/c_api.h"

#pragma GCC visibility push(default)
extern "C" {

XLA_FFI_Error* convxla_xla_cpu(XLA_FFI_CallFrame* frame);
XLA_FFI_Error* convxla_xla_gpu(XLA_FFI_CallFrame* frame);

// What a framework knows and XLA's C interface does not. Any may be null.
struct ConvxlaXlaHooks {
  // Determinism can be switched on after a call was compiled, so the handlers ask each time.
  bool (*is_deterministic)(bool on_gpu);
  // For a call's GPU. Unlike that interface, it does not wait for memory that is short, and it
  // frees before the call ends.
  convxla::Allocator (*allocator)(const XLA_FFI_Api* api, void* call_context);
  // As ThreadPool::identity, for a call on the CPU.
  const void* (*pool_identity)(const XLA_FFI_Api* api, void* call_context);
};
// Before any call.
void convxla_set_xla_hooks(ConvxlaXlaHooks hooks);
}
#pragma GCC visibility pop

#endif  // OPS_BINDINGS_XLA_HANDLERS_H_
