#ifndef OPS_AUTOTUNE_CANDIDATE_H_
#define OPS_AUTOTUNE_CANDIDATE_H_

#include <functional>
#include <string>
#include <vector>

#include "ops/core/problem.h"

namespace convxla {

// A way to run one problem, as far as the picker needs to know it.
struct Candidate {
  std::string name;
  std::string refusal;  // If not empty, the rest means nothing.
  double cost = 0;
  int64_t scratch_bytes = 0;
  std::function<void(const Operands& operands, void* scratch)> run;
  bool slow_to_compile = false;  // Its first run says nothing of the next.
  // If not 0, `run` needs a filter that `prepare` has made, which is not timed.
  int64_t kept_bytes = 0;
  std::string kept_format;
  std::function<void(const void* filter, void* kept)> prepare;
  bool is_plain = false;  // As Algorithm::IsPlain().
};

}  // namespace convxla

#endif  // OPS_AUTOTUNE_CANDIDATE_H_
