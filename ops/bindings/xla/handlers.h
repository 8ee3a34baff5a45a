// The XLA FFI handlers of the custom call that custom_call.h describes.
#ifndef OPS_BINDINGS_XLA_HANDLERS_H_
#define OPS_BINDINGS_XLA_HANDLERS_H_

#include "xla/ffi/api/c_api.h"

#pragma GCC visibility push(default)
extern "C" {

XLA_FFI_Error* convxla_xla_cpu(XLA_FFI_CallFrame* frame);
XLA_FFI_Error* convxla_xla_gpu(XLA_FFI_CallFrame* frame);

// Determinism can be switched on after a call was compiled, so the handlers ask each time.
void convxla_set_determinism_query(bool (*required)());
}
#pragma GCC visibility pop

#endif  // OPS_BINDINGS_XLA_HANDLERS_H_
