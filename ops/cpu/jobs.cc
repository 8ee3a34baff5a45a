#include "ops/cpu/jobs.h"

#include "ops/core/problem_text.h"
#include "ops/cpu/instruction_set.h"

namespace convxla::cpu {

std::string FilterView(const Problem& problem, const Correlation& c) {
  std::vector<int64_t> numbers = {c.groups,         c.in_channels,       c.out_channels,
                                  c.filter_origin,  c.filter_group_step, c.filter_in_step,
                                  c.filter_out_step};
  for (const CorrelationAxis& axis : c.axes)
    numbers.insert(numbers.end(), {axis.taps, axis.stride, axis.filter_step});
  return Concat(ActiveKernels().name, " ", Name(problem.type), numbers);
}

}  // namespace convxla::cpu
