#ifndef OPS_CORE_BACKEND_CONFIG_H_
#define OPS_CORE_BACKEND_CONFIG_H_

#include <cstdint>
#include <limits>
#include <string_view>

namespace convxla {

// How a caller wants a problem run. With the problem and the scalars of Operands, this is what an
// op's attributes or a custom call's backend config carry.
struct BackendConfig {
  std::string_view algorithm;  // Empty leaves the choice to the picker.
  bool tensor_cores = true;    // Whether float32 may be computed as TF32.
  bool deterministic = false;
  // Tightens the configured workspace limit.
  int64_t scratch_limit = std::numeric_limits<int64_t>::max();
};

}  // namespace convxla

#endif  // OPS_CORE_BACKEND_CONFIG_H_
