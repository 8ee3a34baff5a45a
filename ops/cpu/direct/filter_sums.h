#ifndef OPS_CPU_DIRECT_FILTER_SUMS_H_
#define OPS_CPU_DIRECT_FILTER_SUMS_H_

#include "ops/cpu/call.h"

namespace convxla::cpu {

// Where each part of the pixels adds up its share of a filter gradient: at the start of scratch,
// as [part][group][tap][input channel][pitch()].
class FilterSums {
 public:
  // Rows are whole vectors of `lanes` sums.
  FilterSums(const Problem& problem, const Correlation& c, int lanes);

  int64_t pitch() const { return pitch_; }
  // Whether the first part's are in the result instead.
  bool in_result() const { return in_result_; }
  int64_t Bytes(int64_t parts) const;
  char* Of(const Call& call, int64_t part, int64_t group) const;
  // Adds the parts in order, and stores the result.
  void Finish(const Call& call, int64_t parts, int workers) const;

 private:
  const Correlation& c_;
  int64_t pitch_, sum_bytes_;
  bool in_result_;
};

}  // namespace convxla::cpu

#endif  // OPS_CPU_DIRECT_FILTER_SUMS_H_
