#include "ops/bindings/xla/operations.h"

#include <cmath>

#include "ops/bindings/attributes.h"
#include "tensorflow/compiler/tf2xla/lib/broadcast.h"
#include "xla/hlo/builder/lib/constants.h"
#include "xla/hlo/builder/lib/math.h"

namespace convxla {

using xla::XlaOp;

XlaOp ToHlo(Operation operation, std::vector<XlaOp> arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    for (size_t j = 0; j < i; ++j) Check(tf::BroadcastOpsToSame(&arguments[j], &arguments[i]));
  }
  const XlaOp a = arguments[0], b = arguments[1 % arguments.size()], c = arguments.back();
  const auto all = [&](double value) { return xla::ZerosLike(a) + xla::ScalarLike(a, value); };
  const auto truth = [&](XlaOp condition) { return xla::Select(condition, all(1), all(0)); };
  // A comparison with NaN is false, so it stays.
  const auto if_negative = [&](XlaOp value) { return xla::Select(xla::Lt(a, all(0)), value, a); };
  switch (operation) {
    case Operation::kCast:
      return a;
    case Operation::kNeg:
      return -a;
    case Operation::kAbs:
      return xla::Abs(a);
    case Operation::kRound:
      return xla::RoundNearestEven(a);
    case Operation::kFloor:
      return xla::Floor(a);
    case Operation::kSqrt:
      return xla::Sqrt(a);
    case Operation::kRsqrt:
      return xla::Rsqrt(a);
    case Operation::kExp:
      return xla::Exp(a);
    case Operation::kLog:
      return xla::Log(a);
    case Operation::kErf:
      return xla::Erf(a);
    case Operation::kErfc:
      return xla::Erfc(a);
    case Operation::kTanh:
      return xla::Tanh(a);
    case Operation::kSigmoid:
      return xla::Logistic(a);
    case Operation::kSoftplus:
      return if_negative(all(0)) + xla::Log1p(xla::Exp(-xla::Abs(a)));
    case Operation::kRelu:
      return if_negative(all(0));
    case Operation::kRelu6:
      return xla::Select(xla::Gt(a, all(6)), all(6), if_negative(all(0)));
    case Operation::kElu:
      return if_negative(xla::Expm1(a));
    case Operation::kSilu:
      return a * xla::Logistic(a);
    case Operation::kGelu:
      return a * all(0.5) * xla::Erfc(a * all(-M_SQRT1_2));
    case Operation::kHardSilu:
      return a * (ToHlo(Operation::kRelu6, {a + all(3)}) / all(6));
    case Operation::kAdd:
      return a + b;
    case Operation::kSub:
      return a - b;
    case Operation::kMul:
      return a * b;
    case Operation::kDiv:
      return a / b;
    case Operation::kMax:
      return xla::Max(a, b);
    case Operation::kMin:
      return xla::Min(a, b);
    case Operation::kSquaredDifference:
      return (a - b) * (a - b);
    case Operation::kLeakyRelu:
      return if_negative(a * b);
    case Operation::kReluGrad:
      return a * truth(xla::Gt(b, all(0)));
    case Operation::kRelu6Grad:
      return a * truth(xla::And(xla::Gt(b, all(0)), xla::Lt(b, all(6))));
    case Operation::kLess:
      return truth(xla::Lt(a, b));
    case Operation::kLessEqual:
      return truth(xla::Le(a, b));
    case Operation::kEqual:
      return truth(xla::Eq(a, b));
    case Operation::kMulAdd:
      return a * b + c;
    case Operation::kSelect:
      break;
  }
  return xla::Select(xla::Eq(a, all(0)), c, b);
}

}  // namespace convxla
