// The two convolutions that are a single matrix product.
#ifndef OPS_PLAN_MATRIX_PRODUCT_H_
#define OPS_PLAN_MATRIX_PRODUCT_H_

#include <optional>

#include "ops/core/problem.h"

namespace convxla {

// The same memory seen as one row of pixels under a filter of size 1, if it can be.
std::optional<Problem> AsMatrixProduct(const Problem& problem);

// result[m x n] = op(a)[m x k] * op(b)[k x n], in BLAS's column-major terms.
struct ColumnMajorGemm {
  bool transpose_a, transpose_b;
  int64_t m, n, k;
  const void* a;
  int64_t lda;
  const void* b;
  int64_t ldb;
  void* result;
  int64_t ldc;
};

// `product` comes from AsMatrixProduct().
ColumnMajorGemm GemmArguments(const Problem& product, const Operands& operands);

}  // namespace convxla

#endif  // OPS_PLAN_MATRIX_PRODUCT_H_
