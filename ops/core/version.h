#ifndef OPS_CORE_VERSION_H_
#define OPS_CORE_VERSION_H_

namespace convxla {

// Tuning files and denylists name it. Raise it when kernels change enough to outdate timings.
constexpr char kEngineVersion[] = "convxla 1";

}  // namespace convxla

#endif  // OPS_CORE_VERSION_H_
