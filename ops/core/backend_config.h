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

// When the candidates for a problem are timed. Until then the cost model chooses.
enum class Timing {
  kAtOnce,
  // Within the tuning budget, if the layer has been timed at another size: this one may never come
  // back.
  kNewLayersAtOnce,
  // For one of a model's many layers. Timing them all takes as long as tens of its calls.
  kOnBudget,
  kNever,
};

}  // namespace convxla

#endif  // OPS_CORE_BACKEND_CONFIG_H_
