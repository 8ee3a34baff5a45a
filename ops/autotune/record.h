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
  bool passed = false;  // Whether it has passed the checks of level 4.

  // Both follow from the text, so they come back from a tuning file with it.
  bool faulty() const {
    return failure.rfind("redzone", 0) == 0 || failure.rfind("wrong result", 0) == 0;
  }
  bool failed() const { return faulty() || failure.rfind("failed to launch", 0) == 0; }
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
  bool loaded = false;  // From a tuning file.
  // The timing was put off until it is likely to pay. Meanwhile the cost model's choice stands.
  bool postponed = false;
  bool checked = false;      // Unless timed at level 4: whether it has passed that level's checks.
  bool kept_filter = false;  // Whether it is for a filter that is prepared ahead.
};

inline bool HasFault(const Record& record) {
  return std::any_of(record.candidates.begin(), record.candidates.end(),
                     [](const Outcome& outcome) { return outcome.faulty(); });
}

// Null if there is no record, or it has no such candidate.
inline const Outcome* OutcomeOf(const Record* record, const std::string& name) {
  if (!record) return nullptr;
  const auto found = std::find_if(record->candidates.begin(), record->candidates.end(),
                                  [&](const Outcome& outcome) { return outcome.name == name; });
  return found == record->candidates.end() ? nullptr : &*found;
}

}  // namespace convxla

#endif  // OPS_AUTOTUNE_RECORD_H_
