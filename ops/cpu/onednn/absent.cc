// For a TensorFlow that comes without oneDNN's headers.
#include "ops/cpu/algorithms.h"

namespace convxla::cpu {

std::shared_ptr<const Algorithm> OneDnn() { return nullptr; }

}  // namespace convxla::cpu
