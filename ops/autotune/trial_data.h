#ifndef OPS_AUTOTUNE_TRIAL_DATA_H_
#define OPS_AUTOTUNE_TRIAL_DATA_H_

#include <string>
#include <vector>

#include "ops/core/device.h"

namespace convxla {

// Random operands for one problem, and a sample of the result that they should give.
//
// An operand repeats a short random table, so it is quick to write and its values are known on the
// host without reading it back.
class TrialData {
 public:
  TrialData(const Problem& problem, const Resources& resources);

  // Only the scalars.
  const Operands& scalars() const { return scalars_; }
  bool has_offset() const { return has_offset_; }
  void Write(Device& device, void* Operands::* tensor, DType type, int64_t elements,
             void* to) const;
  // What is wrong with the result, or "".
  std::string Check(Device& device, const void* result);

 private:
  struct Sample {
    int64_t index;
    double value;
  };
  void ComputeSamples();

  Problem problem_;
  Operands scalars_;
  bool has_offset_ = false;
  double tolerance_;
  std::vector<Sample> samples_;
  double typical_ = 0;  // The size of a sum, against which errors are measured.
};

}  // namespace convxla

#endif  // OPS_AUTOTUNE_TRIAL_DATA_H_
