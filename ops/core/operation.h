// The element-wise operations.
#ifndef OPS_CORE_OPERATION_H_
#define OPS_CORE_OPERATION_H_

#include <string_view>

namespace convxla {

// Each is X(enumerator, name, arguments). All keep NaN. Truth values are 0 and 1.
#define CONVXLA_OPERATIONS(X)                    \
  X(kCast, "cast", 1)                            \
  X(kNeg, "neg", 1)                              \
  X(kAbs, "abs", 1)                              \
  X(kRound, "round", 1)                          \
  X(kFloor, "floor", 1)                          \
  X(kSqrt, "sqrt", 1)                            \
  X(kRsqrt, "rsqrt", 1)                          \
  X(kExp, "exp", 1)                              \
  X(kLog, "log", 1)                              \
  X(kErf, "erf", 1)                              \
  X(kErfc, "erfc", 1)                            \
  X(kTanh, "tanh", 1)                            \
  X(kSigmoid, "sigmoid", 1)                      \
  X(kSoftplus, "softplus", 1)                    \
  X(kRelu, "relu", 1)                            \
  X(kRelu6, "relu6", 1)                          \
  X(kElu, "elu", 1)                              \
  X(kSilu, "silu", 1)                            \
  X(kGelu, "gelu", 1)                            \
  X(kHardSilu, "hard_silu", 1)                   \
  X(kAdd, "add", 2)                              \
  X(kSub, "sub", 2)                              \
  X(kMul, "mul", 2)                              \
  X(kDiv, "div", 2)                              \
  X(kMax, "max", 2)                              \
  X(kMin, "min", 2)                              \
  X(kSquaredDifference, "squared_difference", 2) \
  X(kLeakyRelu, "leaky_relu", 2) /* x, slope */  \
  X(kReluGrad, "relu_grad", 2)   /* dy, y */     \
  X(kRelu6Grad, "relu6_grad", 2)                 \
  X(kLess, "less", 2)                            \
  X(kLessEqual, "less_equal", 2)                 \
  X(kEqual, "equal", 2)                          \
  X(kMulAdd, "mul_add", 3) /* Rounded twice. */  \
  X(kSelect, "select", 3)

enum class Operation {
#define CONVXLA_ENUMERATOR(enumerator, name, arguments) enumerator,
  CONVXLA_OPERATIONS(CONVXLA_ENUMERATOR)
#undef CONVXLA_ENUMERATOR
};

struct OperationTraits {
  std::string_view name;
  int arguments;
};
constexpr OperationTraits kOperations[] = {
#define CONVXLA_TRAITS(enumerator, name, arguments) {name, arguments},
    CONVXLA_OPERATIONS(CONVXLA_TRAITS)
#undef CONVXLA_TRAITS
};
constexpr int kOperationCount = sizeof kOperations / sizeof *kOperations;

// The definition, in float64.
double Evaluate(Operation operation, double a, double b = 0, double c = 0);

// The operations that a problem's epilogue can end with.
enum class Activation {
  kNone,
  kRelu,
  kRelu6,
  kLeakyRelu,
  kElu,
  kSilu,
  kGelu,
  kHardSilu,
  kSigmoid,
  kTanh
};
// By Activation.
constexpr Operation kActivationOperations[] = {
    Operation::kCast,    Operation::kRelu, Operation::kRelu6, Operation::kLeakyRelu,
    Operation::kElu,     Operation::kSilu, Operation::kGelu,  Operation::kHardSilu,
    Operation::kSigmoid, Operation::kTanh};
constexpr Operation OperationOf(Activation activation) {
  return kActivationOperations[static_cast<int>(activation)];
}

}  // namespace convxla

#endif  // OPS_CORE_OPERATION_H_
