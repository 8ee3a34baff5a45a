#ifndef OPS_AUTOTUNE_RECORD_H_
#define OPS_AUTOTUNE_RECORD_H_

#include <algorithm>
#include <string>
#include <vector>

#include "ops/core/problem.h"

namespace convxla {

struct Outcome {
  std::string name;
  double seconds = -1;  // For the whole problem; negative if it was not timed.
  int64_t scratch_bytes = 0;
  std::string failure;  // Why it was out, or empty.
  bool failed = false;  // It was tried, and did not launch or was faulty.
  bool faulty = false;  // It broke a redzone or gave a wrong result.
};

// What one tuning found.
struct Record {
  Problem problem;
  std::string device;
  std::string versions;
  std::string context;    // The thread count and settings that the choice holds for.
  std::string algorithm;  // Empty if every candidate failed.
  bool timed = false;     // As opposed to chosen by the cost model.
  int level = 0;
  bool is_default = false;  // No candidate was left.
  std::vector<Outcome> candidates;
};

inline bool HasFault(const Record& record) {
  return std::any_of(record.candidates.begin(), record.candidates.end(),
                     [](const Outcome& outcome) { return outcome.faulty; });
}

}  // namespace convxla

#endif  // OPS_AUTOTUNE_RECORD_H_
