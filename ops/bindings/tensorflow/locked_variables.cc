#include "ops/bindings/tensorflow/locked_variables.h"

#include "absl/algorithm/container.h"
#include "ops/bindings/attributes.h"
#include "tensorflow/core/framework/resource_mgr.h"
#include "tensorflow/core/framework/tensor_util.h"

namespace convxla {

LockedVariables::LockedVariables(tf::OpKernelContext* context, const std::vector<int>& inputs)
    : inputs_(inputs) {
  absl::InlinedVector<tsl::mutex*, 8> mutexes;
  for (const int input : inputs) {
    Require(context->input(input).NumElements() == 1, "input ", input, " is not one variable");
    const auto& handle = context->input(input).flat<tf::ResourceHandle>()(0);
    Check(tf::LookupResource(context, handle, &variables_.emplace_back()));
    mutexes.push_back(variables_.back()->mu());
  }
  // TensorFlow's own kernels take them in this order too.
  absl::c_sort(mutexes);
  Require(absl::c_adjacent_find(mutexes) == mutexes.end(), "one variable is updated by two names");
  for (tsl::mutex* mutex : mutexes) locks_.emplace_back(*mutex);
  for (const auto& variable : variables_) {
    Require(variable->is_initialized && variable->tensor()->dtype() == tf::DT_FLOAT,
            "a variable that is to be updated has no float32 value");
  }
}

tf::Var* LockedVariables::Find(int input) const {
  const auto found = absl::c_find(inputs_, input);
  return found == inputs_.end() ? nullptr : variables_[found - inputs_.begin()].get();
}

const tf::Tensor* LockedVariables::ValueOf(int input) const {
  tf::Var* const variable = Find(input);
  return variable ? variable->tensor() : nullptr;
}

void LockedVariables::Assign(int input, const tf::Tensor& value) {
  tf::Var& variable = *Find(input);
  // A variable that has had sparse updates is written in place, so it may share no buffer.
  *variable.tensor() = variable.copy_on_read_mode ? tf::tensor::DeepCopy(value) : value;
}

}  // namespace convxla
