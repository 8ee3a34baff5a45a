// One loop for each element-wise operation.
#include "ops/cpu/kernels/functions.h"

HWY_BEFORE_NAMESPACE();
namespace convxla::cpu::CONVXLA_ISA {
namespace {

using Op = Operation;

HWY_INLINE Vector Truth(hn::Mask<Floats> mask) { return hn::IfThenElseZero(mask, Splat(1)); }

template <Op kOp>
struct Function {
  static constexpr int kArguments = kOperations[static_cast<int>(kOp)].arguments;

  static HWY_INLINE Vector Of(Vector a, Vector b, Vector c) {
    switch (kOp) {
      case Op::kCast:
        return a;
      case Op::kNeg:
        return hn::Neg(a);
      case Op::kAbs:
        return hn::Abs(a);
      case Op::kRound:
        return hn::Round(a);
      case Op::kFloor:
        return hn::Floor(a);
      case Op::kSqrt:
        return hn::Sqrt(a);
      case Op::kRsqrt:
        return hn::Div(Splat(1), hn::Sqrt(a));
      case Op::kExp:
        return Exp(a);
      case Op::kLog:
        return Log(a);
      case Op::kErf:
        return Erf(a);
      case Op::kErfc:
        return Erfc(a);
      case Op::kTanh:
        return Tanh(a);
      case Op::kSigmoid:
        return UnlessNaN(a, hn::Div(Splat(1), OnePlusExp(hn::Neg(a))));
      case Op::kSoftplus:
        return Softplus(a);
      case Op::kRelu:
        return Relu(a);
      case Op::kRelu6:
        return Relu6(a);
      case Op::kElu:
        return hn::IfThenElse(hn::Lt(a, Splat(0)), Expm1OfSmall(a), a);
      case Op::kSilu:
        return hn::Div(a, OnePlusExp(hn::Neg(a)));
      case Op::kGelu:
        return Gelu(a);
      case Op::kHardSilu:
        return hn::Mul(a, hn::Mul(Relu6(hn::Add(a, Splat(3))), Splat(1.f / 6)));
      case Op::kAdd:
        return hn::Add(a, b);
      case Op::kSub:
        return hn::Sub(a, b);
      case Op::kMul:
        return hn::Mul(a, b);
      case Op::kDiv:
        return hn::Div(a, b);
      case Op::kMax:
        return Larger(a, b);
      case Op::kMin:
        return Smaller(a, b);
      case Op::kSquaredDifference:
        return hn::Mul(hn::Sub(a, b), hn::Sub(a, b));
      case Op::kLeakyRelu:
        return hn::IfThenElse(hn::Lt(a, Splat(0)), hn::Mul(a, b), a);
      case Op::kReluGrad:
        return hn::Mul(a, Truth(hn::Gt(b, Splat(0))));
      case Op::kRelu6Grad:
        return hn::Mul(a, Truth(hn::And(hn::Gt(b, Splat(0)), hn::Lt(b, Splat(6)))));
      case Op::kLess:
        return Truth(hn::Lt(a, b));
      case Op::kLessEqual:
        return Truth(hn::Le(a, b));
      case Op::kEqual:
        return Truth(hn::Eq(a, b));
      case Op::kMulAdd:
        return hn::Add(hn::Mul(a, b), c);
      case Op::kSelect:
        break;
    }
    return hn::IfThenElse(hn::Eq(a, Splat(0)), c, b);
  }
};

// The value that storing as T and loading again would give.
template <class T>
struct RoundTo {
  static constexpr int kArguments = 1;

  static HWY_INLINE Vector Of(Vector x, Vector, Vector) {
    if constexpr (hwy::IsSame<T, int8_t>()) {
      return hn::Trunc(hn::Clamp(hn::IfThenZeroElse(hn::IsNaN(x), x), Splat(-128), Splat(127)));
    } else {
      T stored[kLanes];
      StoreFloatsAs<false>(x, stored);
      return LoadAsFloats<false>(Floats(), stored);
    }
  }
};

template <class F>
void Map(float* to, const Stream* streams, int64_t count) {
  const Floats d;
  constexpr int kVectors = 4;
  static_assert(kVectors * kLanes <= kConstantFloats);
  Stream from[3];
  for (int k = 0; k < 3; ++k) from[k] = streams[k < F::kArguments ? k : 0];
  int64_t i = 0;
  for (; i + kVectors * kLanes <= count; i += kVectors * kLanes) {
    Vector results[kVectors];
    CONVXLA_UNROLL for (int v = 0; v < kVectors; ++v) {
      const auto load = [&](int k) __attribute__((always_inline)) {
        return hn::LoadU(d, from[k].data + (i & from[k].index_mask) + v * kLanes);
      };
      results[v] = F::Of(load(0), load(1), load(2));
    }
    CONVXLA_UNROLL for (int v = 0; v < kVectors; ++v)
        hn::StoreU(results[v], d, to + i + v * kLanes);
  }
  for (; i < count; i += kLanes) {
    const bool whole = i + kLanes <= count;
    const auto load = [&](int k) __attribute__((always_inline)) {
      const float* const at = from[k].data + (i & from[k].index_mask);
      return whole ? hn::LoadU(d, at) : hn::LoadN(d, at, count - i);
    };
    const Vector result = F::Of(load(0), load(1), load(2));
    whole ? hn::StoreU(result, d, to + i) : hn::StoreN(result, d, to + i, count - i);
  }
}

// Long rows are halved, so that the rounding error grows only with the logarithm of the length.
Vector SumLanes(const float* from, int64_t count) {
  const Floats d;
  if (count > 32 * kLanes) {
    const int64_t half = count / (2 * kLanes) * kLanes;
    return hn::Add(SumLanes(from, half), SumLanes(from + half, count - half));
  }
  Vector even = hn::Zero(d), odd = hn::Zero(d);
  int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    even = hn::Add(even, hn::LoadU(d, from + i));
    odd = hn::Add(odd, hn::LoadU(d, from + i + kLanes));
  }
  for (; i < count; i += kLanes) even = hn::Add(even, hn::LoadN(d, from + i, count - i));
  return hn::Add(even, odd);
}

void RowSums(float* to, const float* from, int64_t rows, int64_t columns, float divisor) {
  for (int64_t r = 0; r < rows; ++r)
    to[r] = hn::ReduceSum(Floats(), SumLanes(from + r * columns, columns)) / divisor;
}

}  // namespace

void AddElementwiseKernels(ElementwiseKernels& kernels) {
#define CONVXLA_KERNEL(enumerator, name, arguments) \
  kernels.operations[static_cast<int>(Op::enumerator)] = Map<Function<Op::enumerator>>;
  CONVXLA_OPERATIONS(CONVXLA_KERNEL)
  kernels.round_to_f16 = Map<RoundTo<hwy::float16_t>>;
  kernels.round_to_bf16 = Map<RoundTo<hwy::bfloat16_t>>;
  kernels.truncate_to_i8 = Map<RoundTo<int8_t>>;
  kernels.row_sums = RowSums;
}

}  // namespace convxla::cpu::CONVXLA_ISA
HWY_AFTER_NAMESPACE();
