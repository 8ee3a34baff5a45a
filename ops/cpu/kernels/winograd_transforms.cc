// Winograd's transforms in one dimension, with the matrices derived at compile time.
//
// With E(n) the matrix that evaluates a polynomial of n coefficients at the points, and I the one
// that interpolates, a correlation is y = E(outputs)' [E(taps) g * I' d]. The points are 0, pairs
// of +p and -p, and infinity, so the two rows of a pair share their even and odd sums.
#include "ops/cpu/kernels/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace convxla::cpu::CONVXLA_ISA {
namespace {

constexpr int kMaxPoints = 8;

struct Matrix {
  double at[kMaxPoints][kMaxPoints] = {};  // [point][coefficient]
};

// The finite point i. Pairs that are nearly reciprocal, and exact in binary, round least.
constexpr double Point(int points, int i) {
  constexpr double kPairs[3][3] = {{1}, {0.625, 1.5}, {0.5, 1, 2}};
  return i == 0 ? 0 : kPairs[points / 2 - 2][(i - 1) / 2] * (i % 2 ? 1 : -1);
}

// With `divide`, each row also carries the denominator of its Lagrange polynomial.
constexpr Matrix Evaluation(int points, int coefficients, bool divide) {
  Matrix matrix;
  for (int i = 0; i + 1 < points; ++i) {
    double value = 1;
    for (int other = 0; divide && other + 1 < points; ++other) {
      if (other != i) value /= Point(points, i) - Point(points, other);
    }
    for (int j = 0; j < coefficients; ++j, value *= Point(points, i)) matrix.at[i][j] = value;
  }
  matrix.at[points - 1][coefficients - 1] = 1;
  return matrix;
}

// Row i is the product of (x - p) over the finite points but the i-th.
constexpr Matrix Interpolation(int points) {
  Matrix matrix;
  for (int i = 0; i < points; ++i) {
    double* row = matrix.at[i];
    row[0] = 1;
    for (int other = 0; other + 1 < points; ++other) {
      for (int j = points - 1; other != i && j >= 0; --j) {
        row[j] = (j ? row[j - 1] : 0) - Point(points, other) * row[j];
      }
    }
  }
  return matrix;
}

enum class Role { kInput, kFilter, kOutput };

// The row of -p is the row of +p with its odd coefficients negated, in all three.
template <Role kRole, int kPoints, int kCoefficients>
constexpr Matrix kMatrix =
    kRole == Role::kInput ? Interpolation(kPoints)
                          : Evaluation(kPoints, kCoefficients, kRole == Role::kFilter);

// A sum of multiples of vectors. Once unrolled, the tests on its weights fold away.
class Combination {
 public:
  HWY_INLINE void Add(double weight, Vector x) {
    const Vector factor = hn::Set(Floats(), static_cast<float>(weight));
    if (weight == 0) return;
    if (empty_) {
      sum_ = weight == 1 ? x : hn::Mul(factor, x);
    } else {
      sum_ = weight == 1 ? hn::Add(sum_, x) : hn::MulAdd(factor, x, sum_);
    }
    empty_ = false;
  }
  HWY_INLINE Vector sum() const { return sum_; }

 private:
  Vector sum_ = hn::Zero(Floats());
  bool empty_ = true;
};

template <int kFrom, int kTo, class Body>
HWY_INLINE void ForEachLine(const Lines& given, Body body) {
  const Floats d;
  const Lines lines = given;
  for (int64_t line = 0; line < lines.lines; ++line) {
    const float* from = lines.from + line * lines.from_line;
    float* to = lines.to + line * lines.to_line;
    for (int64_t v = 0; v < lines.vectors; ++v, from += kLanes, to += kLanes) {
      Vector x[kFrom], y[kTo];
      CONVXLA_UNROLL for (int i = 0; i < kFrom; ++i) x[i] =
          hn::LoadU(d, from + i * lines.from_step);
      body(x, y);
      CONVXLA_UNROLL for (int i = 0; i < kTo; ++i) hn::StoreU(y[i], d, to + i * lines.to_step);
    }
  }
}

// Multiplies by the matrix.
template <Role kRole, int kPoints, int kCoefficients>
void ToPoints(const Lines& lines) {
  ForEachLine<kCoefficients, kPoints>(
      lines, [](Vector* x, Vector* y) __attribute__((always_inline)) {
        constexpr Matrix matrix = kMatrix<kRole, kPoints, kCoefficients>;
        const auto combine = [&](int point, int first, int step) __attribute__((always_inline)) {
          Combination sum;
          CONVXLA_UNROLL for (int j = kCoefficients - 1; j >= 0; --j) {
            if (j % step == first) sum.Add(matrix.at[point][j], x[j]);
          }
          return sum.sum();
        };
        y[0] = combine(0, 0, 1);
        CONVXLA_UNROLL for (int i = 1; i + 1 < kPoints; i += 2) {
          const Vector even = combine(i, 0, 2), odd = combine(i, 1, 2);
          y[i] = hn::Add(even, odd);
          y[i + 1] = hn::Sub(even, odd);
        }
        y[kPoints - 1] = combine(kPoints - 1, 0, 1);
      });
}

// Multiplies by its transpose.
template <Role kRole, int kPoints, int kCoefficients>
void FromPoints(const Lines& lines) {
  ForEachLine<kPoints, kCoefficients>(
      lines, [](Vector* x, Vector* y) __attribute__((always_inline)) {
        constexpr Matrix matrix = kMatrix<kRole, kPoints, kCoefficients>;
        CONVXLA_UNROLL for (int j = 0; j < kCoefficients; ++j) {
          Combination sum;
          sum.Add(matrix.at[0][j], x[0]);
          sum.Add(matrix.at[kPoints - 1][j], x[kPoints - 1]);
          CONVXLA_UNROLL for (int i = 1; i + 1 < kPoints; i += 2) {
            sum.Add(matrix.at[i][j], j % 2 ? hn::Sub(x[i], x[i + 1]) : hn::Add(x[i], x[i + 1]));
          }
          y[j] = sum.sum();
        }
      });
}

void Identity(const Lines& lines) {
  ForEachLine<1, 1>(lines, [](Vector* x, Vector* y) { y[0] = x[0]; });
}

template <int kPoints, int kTaps = kPoints - 1>
const WinogradTransforms* Find(int taps) {
  constexpr int kOutputs = kPoints - kTaps + 1;
  static constexpr WinogradTransforms kTransforms = {
      ToPoints<Role::kInput, kPoints, kPoints>, ToPoints<Role::kFilter, kPoints, kTaps>,
      FromPoints<Role::kOutput, kPoints, kOutputs>, ToPoints<Role::kOutput, kPoints, kOutputs>,
      FromPoints<Role::kFilter, kPoints, kTaps>};
  if (taps == kTaps) return &kTransforms;
  if constexpr (kTaps > 2) return Find<kPoints, kTaps - 1>(taps);
  return nullptr;
}

}  // namespace

const WinogradTransforms* FindWinograd(int points, int taps) {
  static constexpr WinogradTransforms kNone = {Identity, Identity, Identity, Identity, Identity};
  if (points == 1 && taps == 1) return &kNone;
  return points == 4   ? Find<4>(taps)
         : points == 6 ? Find<6>(taps)
         : points == 8 ? Find<8>(taps)
                       : nullptr;
}

}  // namespace convxla::cpu::CONVXLA_ISA
HWY_AFTER_NAMESPACE();
