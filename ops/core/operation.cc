#include "ops/core/operation.h"

#include <cmath>

namespace convxla {

double Evaluate(Operation operation, double a, double b, double c) {
  switch (operation) {
    case Operation::kCast:
      return a;
    case Operation::kNeg:
      return -a;
    case Operation::kAbs:
      return std::fabs(a);
    case Operation::kRound:
      return std::rint(a);
    case Operation::kFloor:
      return std::floor(a);
    case Operation::kSqrt:
      return std::sqrt(a);
    case Operation::kRsqrt:
      return 1 / std::sqrt(a);
    case Operation::kExp:
      return std::exp(a);
    case Operation::kLog:
      return std::log(a);
    case Operation::kErf:
      return std::erf(a);
    case Operation::kErfc:
      return std::erfc(a);
    case Operation::kTanh:
      return std::tanh(a);
    case Operation::kSigmoid:
      return 1 / (1 + std::exp(-a));
    case Operation::kSoftplus:
      return std::fmax(a, 0) + std::log1p(std::exp(-std::fabs(a)));
    case Operation::kRelu:
      return a < 0 ? 0 : a;
    case Operation::kRelu6:
      return a < 0 ? 0 : a > 6 ? 6 : a;
    case Operation::kElu:
      return a < 0 ? std::expm1(a) : a;
    case Operation::kSilu:
      return a / (1 + std::exp(-a));
    case Operation::kGelu:
      return a / 2 * std::erfc(-a * M_SQRT1_2);
    case Operation::kHardSilu:
      return a * (Evaluate(Operation::kRelu6, a + 3) / 6);
    case Operation::kAdd:
      return a + b;
    case Operation::kSub:
      return a - b;
    case Operation::kMul:
      return a * b;
    case Operation::kDiv:
      return a / b;
    case Operation::kMax:
      return a < b || std::isnan(b) ? b : a;
    case Operation::kMin:
      return a > b || std::isnan(b) ? b : a;
    case Operation::kSquaredDifference:
      return (a - b) * (a - b);
    case Operation::kLeakyRelu:
      return a < 0 ? a * b : a;
    case Operation::kReluGrad:
      return a * (b > 0);
    case Operation::kRelu6Grad:
      return a * (b > 0 && b < 6);
    case Operation::kLess:
      return a < b;
    case Operation::kLessEqual:
      return a <= b;
    case Operation::kEqual:
      return a == b;
    case Operation::kMulAdd:
      return a * b + c;
    case Operation::kSelect:
      break;
  }
  return a != 0 ? b : c;
}

}  // namespace convxla
