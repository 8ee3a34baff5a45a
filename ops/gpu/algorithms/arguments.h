// From problems to what several kernels take.
#ifndef OPS_GPU_ALGORITHMS_ARGUMENTS_H_
#define OPS_GPU_ALGORITHMS_ARGUMENTS_H_

#include <array>
#include <string>

#include "ops/core/problem.h"
#include "ops/gpu/kernels/vectors.h"

namespace convxla::gpu {

// The kernels that index in 32 bits take tensors below this size, which leaves room for tiles that
// overhang.
constexpr int64_t kMostElements = (int64_t{1} << 31) - (1 << 24);

// Why a problem is not for those kernels, or "".
std::string SmallImageRefusal(const Problem& problem);

// Whether each tensor can be read 16 bytes at a time.
bool IsAligned(const Operands& operands);
void RequireAligned(const Operands& operands);

// A value of 0 divides as 1 does.
kernels::Divisor MakeDivisor(int64_t value);

kernels::Tensor ToTensor(const TensorShape& shape, const void* data,
                         const std::array<int, 5>& order = {0, 1, 2, 3, 4});

inline int KernelKind(const Problem& problem) {
  return problem.is_forward() ? int{kernels::kForward} : static_cast<int>(problem.kind);
}

// How sums become the problem's result: by its epilogue, or as they are if it has none.
kernels::EpilogueArguments ArgumentsOfResult(const Problem& problem, const Operands& operands);
// Stores sums in `parts` as they are.
kernels::EpilogueArguments ArgumentsOfParts(const Problem& problem, void* parts);

}  // namespace convxla::gpu

#endif  // OPS_GPU_ALGORITHMS_ARGUMENTS_H_
