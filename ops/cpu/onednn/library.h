// The copy of oneDNN that TensorFlow has loaded, through its C interface.
#ifndef OPS_CPU_ONEDNN_LIBRARY_H_
#define OPS_CPU_ONEDNN_LIBRARY_H_

#include <memory>

#include "oneapi/dnnl/dnnl.h"
#include "oneapi/dnnl/dnnl_threadpool.h"

namespace convxla::cpu::onednn {

#define CONVXLA_ONEDNN_FUNCTIONS(X)                          \
  X(dnnl_convolution_backward_data_primitive_desc_create)    \
  X(dnnl_convolution_backward_weights_primitive_desc_create) \
  X(dnnl_convolution_forward_primitive_desc_create)          \
  X(dnnl_engine_create)                                      \
  X(dnnl_memory_create)                                      \
  X(dnnl_memory_desc_create_with_strides)                    \
  X(dnnl_memory_desc_create_with_tag)                        \
  X(dnnl_memory_desc_destroy)                                \
  X(dnnl_memory_desc_get_blob)                               \
  X(dnnl_memory_desc_get_size)                               \
  X(dnnl_memory_destroy)                                     \
  X(dnnl_primitive_attr_create)                              \
  X(dnnl_primitive_attr_set_scratchpad_mode)                 \
  X(dnnl_primitive_create)                                   \
  X(dnnl_primitive_desc_destroy)                             \
  X(dnnl_primitive_desc_query)                               \
  X(dnnl_primitive_desc_query_md)                            \
  X(dnnl_primitive_destroy)                                  \
  X(dnnl_primitive_execute)                                  \
  X(dnnl_reorder_primitive_desc_create)                      \
  X(dnnl_stream_destroy)                                     \
  X(dnnl_threadpool_interop_get_max_concurrency)             \
  X(dnnl_threadpool_interop_set_max_concurrency)             \
  X(dnnl_threadpool_interop_stream_create)                   \
  X(dnnl_version)

struct Library {
#define CONVXLA_DECLARE(name) decltype(&::name) name;
  CONVXLA_ONEDNN_FUNCTIONS(CONVXLA_DECLARE)
#undef CONVXLA_DECLARE
  dnnl_engine_t engine;
  dnnl_primitive_attr_t own_scratch;  // Makes a primitive take its scratch from the caller.
};

// Null unless TensorFlow is loaded, and exports the release of oneDNN that it has headers for.
const Library* GetLibrary();

// Throws Error unless it is a success.
void Check(dnnl_status_t status, const char* doing);

template <class T>
using Owned = std::unique_ptr<T, dnnl_status_t (*)(T*)>;

// Owns what create(&object, arguments...) makes.
template <class T, class Create, class... Arguments>
Owned<T> Make(const char* doing, dnnl_status_t (*destroy)(T*), Create create,
              Arguments... arguments) {
  T* object = nullptr;
  Check(create(&object, arguments...), doing);
  return {object, destroy};
}

}  // namespace convxla::cpu::onednn

#endif  // OPS_CPU_ONEDNN_LIBRARY_H_
