#ifndef OPS_ENGINE_SEQUENCE_THINNING_H_
#define OPS_ENGINE_SEQUENCE_THINNING_H_

#include "ops/engine/sequence/member.h"

namespace convxla {

// Leaves out the pixels that nothing reads. Where a value goes only to pointwise convolutions with
// one stride, the member that computes it takes that stride instead; and so on backwards.
void Thin(Members& members);

}  // namespace convxla

#endif  // OPS_ENGINE_SEQUENCE_THINNING_H_
