#ifndef OPS_AUTOTUNE_TRIAL_RIG_H_
#define OPS_AUTOTUNE_TRIAL_RIG_H_

#include <map>
#include <string>
#include <vector>

#include "ops/autotune/candidate.h"
#include "ops/autotune/redzone.h"
#include "ops/autotune/trial_data.h"

namespace convxla {

// Runs candidates on buffers of its own, so that tuning never touches a caller's tensors.
class TrialRig {
 public:
  // Throws if the device has no memory for it.
  TrialRig(const Problem& problem, Device& device, bool random_data, const Resources& resources);

  // Both throw what the candidate throws.
  double Time(const Candidate& candidate);
  // Also says what the candidate did wrong, if anything.
  double TimeAndCheck(const Candidate& candidate, std::string& fault);

 private:
  struct Tensor {
    void* Operands::* member;
    DType type;
    int64_t elements;
    GuardedBuffer buffer;
  };
  void FillTensors();
  const GuardedBuffer& KeptFilter(const Candidate& candidate);
  std::string FindFault(const Candidate& candidate);

  Problem problem_;
  Device& device_;
  bool random_data_;
  TrialData data_;
  std::vector<Tensor> tensors_;
  GuardedBuffer scratch_;
  std::map<std::string, GuardedBuffer> kept_;  // By format.
  Operands operands_;
};

}  // namespace convxla

#endif  // OPS_AUTOTUNE_TRIAL_RIG_H_
