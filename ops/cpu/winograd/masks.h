#ifndef OPS_CPU_WINOGRAD_MASKS_H_
#define OPS_CPU_WINOGRAD_MASKS_H_

#include "ops/core/problem.h"

namespace convxla::cpu {

// Whether some tap of a float32 or half-precision filter is zero for all channels. Such a tap hides
// its input, which a transform would let through in the last bits. For a filter with no mask, this
// reads one cache line of each tap.
bool IsMasked(const Problem& problem, const void* filter);

}  // namespace convxla::cpu

#endif  // OPS_CPU_WINOGRAD_MASKS_H_
