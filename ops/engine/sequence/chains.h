#ifndef OPS_ENGINE_SEQUENCE_CHAINS_H_
#define OPS_ENGINE_SEQUENCE_CHAINS_H_

#include "ops/engine/sequence/member.h"

namespace convxla {

// Joins members that gain from running band by band, so that the tensor between them stays in
// cache: a bottleneck's expansion, depthwise convolution and projection, or element-wise steps and
// the pointwise convolution after them. The joint name is "first>second>third".
void JoinChains(Members& members, int threads);

}  // namespace convxla

#endif  // OPS_ENGINE_SEQUENCE_CHAINS_H_
