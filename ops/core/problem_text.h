// The one text form of a problem: cache key, log, denylist, test id and command line.
//
//   forward,f32,nhwc,n=8,in=56x56,c=64,k=64,filter=3x3,stride=1x1,dilation=1x1,pad=1:1x1:1,groups=1
//
// A fused problem goes on with any of scale=channel, bias, side=TYPE, act=NAME, out=TYPE and
// round=truncate.
#ifndef OPS_CORE_PROBLEM_TEXT_H_
#define OPS_CORE_PROBLEM_TEXT_H_

#include <string>
#include <string_view>

#include "ops/core/problem.h"

namespace convxla {

std::string ToString(const Problem& problem);

// Reads and validates. Fields may come in any order; all but in, c, k and filter have defaults;
// one number stands for every dimension; pad may be "same" or "valid".
Problem ParseProblem(std::string_view text);

std::string_view Name(DType type);
std::string_view Name(Activation activation);
Activation ParseActivation(std::string_view name);
DType ParseType(std::string_view name);
Rounding ParseRounding(std::string_view name);

}  // namespace convxla

#endif  // OPS_CORE_PROBLEM_TEXT_H_
