#ifndef OPS_AUTOTUNE_PICKER_H_
#define OPS_AUTOTUNE_PICKER_H_

#include <functional>
#include <string>
#include <vector>

#include "ops/autotune/candidate.h"
#include "ops/autotune/record.h"
#include "ops/core/device.h"

namespace convxla {

struct PickerInput {
  Problem problem;
  std::vector<Candidate> candidates;  // These need not be able to run.
  // One of the candidates, for a part of the problem.
  std::function<Candidate(const std::string& name, const Problem& part)> candidate_for;
  int level;
  Resources resources;
};

// Fills in the algorithm, the outcomes and `timed`. The algorithm is empty if none survived.
// Level 0 takes the candidate of least cost; 1 times on zeros; 2 and 3 on random data; 4 also
// checks redzones and results. Without the memory for that, it picks and records as at level 0, and
// returns false. On a GPU, a candidate that has no rival is not run.
bool Pick(const PickerInput& input, Device& device, Record& record);

// Gives the record's algorithm the checks of level 4. One that fails gives way to the next best.
// Returns false if there is no memory for that.
bool CheckChoice(const PickerInput& input, Device& device, Record& record);

// For a GPU with no memory for a check: gives the record a candidate that has passed, or else the
// first plain one. Throws if there is neither.
void ChooseWithoutCheck(const PickerInput& input, Record& record);

}  // namespace convxla

#endif  // OPS_AUTOTUNE_PICKER_H_
