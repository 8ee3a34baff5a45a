// Tells the engine for how long a tensor's memory is in another library's hands.
#include "external/dlpack/include/dlpack/dlpack.h"
#include "ops/engine/exported_memory.h"

namespace convxla {
namespace {

// Stands in for the context of a DLManagedTensor, until its consumer deletes it.
struct Export {
  void* context;
  void (*deleter)(DLManagedTensor*);
  std::shared_ptr<void> lasts;
};

void EndExport(DLManagedTensor* tensor) {
  const std::unique_ptr<Export> ended(static_cast<Export*>(tensor->manager_ctx));
  tensor->manager_ctx = ended->context;
  ended->deleter(tensor);
}

}  // namespace

// For one that TensorFlow has just made, which is dense.
extern "C" void convxla_watch_export(DLManagedTensor* managed) {
  const DLTensor& tensor = managed->dl_tensor;
  uintptr_t bytes = (tensor.dtype.bits * tensor.dtype.lanes + 7) / 8;
  for (int i = 0; i < tensor.ndim; ++i) bytes *= tensor.shape[i];
  const ByteRange memory(static_cast<const char*>(tensor.data) + tensor.byte_offset, bytes);
  managed->manager_ctx = new Export{managed->manager_ctx, managed->deleter, BeginExport(memory)};
  managed->deleter = EndExport;
}

}  // namespace convxla
