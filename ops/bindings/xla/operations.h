#ifndef OPS_BINDINGS_XLA_OPERATIONS_H_
#define OPS_BINDINGS_XLA_OPERATIONS_H_

#include <vector>

#include "ops/core/operation.h"
#include "xla/hlo/builder/xla_builder.h"

namespace convxla {

// An operation in plain HLO. The arguments have one float type, and broadcast.
xla::XlaOp ToHlo(Operation operation, std::vector<xla::XlaOp> arguments);

}  // namespace convxla

#endif  // OPS_BINDINGS_XLA_OPERATIONS_H_
