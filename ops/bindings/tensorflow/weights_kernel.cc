// One node for all of a graph's variable reads, and for what is computed from them and from
// constants alone. That is kept for as long as the variables have the same buffers: as with a kept
// filter, holding a buffer makes TensorFlow write the next value to another.
#include <algorithm>
#include <mutex>

#include "absl/container/inlined_vector.h"
#include "ops/bindings/attributes.h"
#include "ops/bindings/tensorflow/bundle.h"
#include "ops/bindings/tensorflow/filter_sources.h"
#include "ops/bindings/tensorflow/inner_nodes.h"
#include "ops/engine/engine.h"
#include "tensorflow/core/common_runtime/dma_helper.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/resource_mgr.h"
#include "tensorflow/core/framework/resource_var.h"

namespace convxla {
namespace {

// A variable that changes before it has been found unchanged so often is in training. It is then
// left alone for twice as many calls as the last time, so that its updates stay in place.
constexpr int kHitsThatPay = 2, kMostPatience = 1024;

ByteRange MemoryOf(const tf::Tensor& tensor) { return {tensor.data(), tensor.TotalBytes()}; }

class WeightsKernel : public tf::OpKernel {
 public:
  explicit WeightsKernel(tf::OpKernelConstruction* context)
      : OpKernel(context), values_(num_inputs()) {
    OP_REQUIRES_OK(
        context, AsStatus([&] {
          for (const std::string& node : Attribute<std::vector<std::string>>(context, "nodes"))
            AddNode(context, node);
          outputs_ = Attribute<std::vector<int>>(context, "outputs");
          Require(static_cast<int>(outputs_.size()) == num_outputs(),
                  "outputs and Tout differ in length");
          for (int i = 0; i < num_outputs(); ++i) {
            Require(TypeOf(outputs_[i]) == output_type(i), "output ", i, " has another type");
            values_[outputs_[i]].is_output = true;
          }
        }));
    registration_ = RegisterKeeper([this](ByteRange memory) { Forget(memory); });
  }

  void Compute(tf::OpKernelContext* context) override {
    const std::lock_guard<std::mutex> lock(mutex_);
    const absl::Status status = AsStatus([&] { Update(context, KeptBytesLimit()); });
    for (size_t i = 0; status.ok() && i < outputs_.size(); ++i)
      context->set_output(i, TensorOf(context, outputs_[i]));
    for (const int index : passing_) values_[index].tensor.reset();
    if (status.ok()) return;
    for (Value& value : values_) value.tensor.reset();
    settled_room_ = -1;
    context->SetStatus(status);
  }

 private:
  // An input, or else the result of a node.
  struct Value {
    std::unique_ptr<tf::OpKernel> kernel;
    absl::InlinedVector<int, 4> arguments;
    tf::DataType type;
    int64_t member = -1;  // Of a read whose argument is a bundle.
    bool is_read = false, is_argument = false, is_output = false;
    std::optional<tf::Tensor> tensor;
    // In this call. A value that is `steady` comes from buffers that are being held.
    bool changed = false, steady = true, needed = false, kept = false;
    int hits = 0, patience = 0, wait = 0;  // Of a read.
  };

  // A result that has been handed out may be written too, and not only a variable.
  void Forget(ByteRange memory) {
    const std::lock_guard<std::mutex> lock(mutex_);
    for (Value& value : values_) {
      if (!value.tensor || !MemoryOf(*value.tensor).Overlaps(memory)) continue;
      value.tensor.reset();
      settled_room_ = -1;
    }
  }

  tf::DataType TypeOf(size_t index) const {
    Require(index < values_.size(), "there is no value ", index);
    return values_[index].kernel ? values_[index].type : input_type(index);
  }

  const tf::Tensor& TensorOf(tf::OpKernelContext* context, int index) const {
    return values_[index].kernel ? *values_[index].tensor : context->input(index);
  }

  void AddNode(tf::OpKernelConstruction* context, const std::string& serialized) {
    InnerNode inner(context, serialized);
    Value value;
    value.kernel = std::move(inner.kernel);
    const tf::NodeDef& node = value.kernel->def();
    Require(value.kernel->num_outputs() == 1 && !value.kernel->AsAsync(), node.op(),
            " is not for weights");
    value.type = value.kernel->output_type(0);
    value.is_read = node.op() == "ReadVariableOp";
    const bool bundled = value.is_read && tf::TryGetNodeAttr(node, "_member", &value.member);
    for (int i = 0; i < value.kernel->num_inputs(); ++i) {
      const int index = inner.inputs[i];
      const tf::DataType type = bundled ? tf::DT_VARIANT : value.kernel->input_type(i);
      Require(TypeOf(index) == type, node.name(), " cannot take ", index);
      value.arguments.push_back(index);
      values_[index].is_argument = true;
    }
    if (value.is_read) reads_.push_back(values_.size());
    values_.push_back(std::move(value));
  }

  void Update(tf::OpKernelContext* context, int64_t room) {
    // The variables and the results have left the cache since the last call, and their misses may
    // as well overlap.
    for (int i = 0; i < num_inputs(); ++i) {
      if (input_type(i) != tf::DT_VARIANT) continue;
      for (const Bundle::Member& member : Bundle::In(context->input(i)).members) {
        if (!member.variable) continue;
        __builtin_prefetch(member.variable->mu(), 1);
        __builtin_prefetch(&member.variable->is_initialized);
      }
    }
    for (const int index : outputs_) {
      const std::optional<tf::Tensor>& tensor = values_[index].tensor;
      if (tensor) __builtin_prefetch(tf::DMAHelper::buffer(&*tensor), 1);
    }
    const bool may_hold = room > 0 && TrustsBuffers();
    bool is_settled = room == settled_room_;
    passing_.clear();
    for (const int index : reads_) {
      Value& read = values_[index];
      Refresh(context, read, may_hold);
      is_settled &= !read.is_argument || !read.changed;
      if (!read.kept) passing_.push_back(index);
    }
    if (!is_settled) Derive(context, room);
  }

  // Brings the results of the other nodes up to date.
  void Derive(tf::OpKernelContext* context, int64_t room) {
    settled_room_ = room;
    const auto first = values_.begin() + num_inputs();
    for (auto value = first; value != values_.end(); ++value) {
      value->needed = value->is_output;
      if (value->is_read) continue;
      value->changed = false;
      value->steady = true;
      for (const int argument : value->arguments) {
        value->changed |= values_[argument].changed;
        value->steady &= values_[argument].steady;
      }
      if (value->changed) value->tensor.reset();
    }
    for (auto value = values_.end(); value-- != first;) {
      if (!value->needed || value->tensor) continue;
      for (const int argument : value->arguments) values_[argument].needed = true;
    }
    for (auto value = first; value != values_.end(); ++value) {
      if (value->is_read) continue;
      if (value->needed && !value->tensor) value->tensor = Run(context, *value);
      const int64_t bytes = value->is_output ? value->tensor->TotalBytes() : 0;
      value->kept = value->is_output && value->steady && bytes <= room;
      if (value->kept) room -= bytes;
      if (!value->kept && value->tensor) passing_.push_back(value - values_.begin());
      if (!value->kept && value->is_output) settled_room_ = -1;
    }
  }

  void Refresh(tf::OpKernelContext* context, Value& read, bool may_hold) {
    std::optional<tf::Tensor> now = Read(context, read, /*unless_held=*/may_hold);
    read.changed = now.has_value();
    if (!read.changed) {
      read.hits = std::min(read.hits + 1, kHitsThatPay);
      return;
    }
    if (read.tensor) {
      read.patience = read.hits < kHitsThatPay ? std::min(2 * read.patience + 1, kMostPatience) : 0;
      read.wait = read.patience;
    }
    read.hits = 0;
    read.kept = read.steady = read.is_argument && may_hold && read.wait == 0 &&
                              TrustedBuffer(*now, /*known_source=*/true) &&
                              !IsExported(MemoryOf(*now));
    read.wait = std::max(read.wait - 1, 0);
    read.tensor = std::move(now);
  }

  // TensorFlow's kernel takes a few times as long, and is left the copies and the errors.
  // Nothing if `unless_held` and the variable has the buffer that is held, which is not touched.
  std::optional<tf::Tensor> Read(tf::OpKernelContext* context, const Value& read,
                                 bool unless_held) const {
    const tf::Tensor* handle = &TensorOf(context, read.arguments[0]);
    tf::Var* variable = nullptr;
    if (read.member >= 0) {
      const Bundle& bundle = Bundle::In(*handle);
      Require(read.member < static_cast<int64_t>(bundle.members.size()), "the bundle is too small");
      handle = &bundle.members[read.member].handle;
      variable = bundle.members[read.member].variable;
    }
    tf::core::RefCountPtr<tf::Var> found;
    if (!variable && handle->NumElements() == 1 &&
        tf::LookupResource(context, *static_cast<const tf::ResourceHandle*>(handle->data()), &found)
            .ok()) {
      variable = found.get();
    }
    if (variable) {
      const tf::tf_shared_lock lock(*variable->mu());
      const tf::Tensor& tensor = *variable->tensor();
      if (variable->is_initialized && !variable->copy_on_read_mode && tensor.dtype() == read.type) {
        const bool is_held =
            unless_held && read.tensor &&
            tf::DMAHelper::buffer(&tensor) == tf::DMAHelper::buffer(&*read.tensor) &&
            tensor.IsSameSize(*read.tensor);
        return is_held ? std::nullopt : std::optional(tensor);
      }
    }
    return Run(context, read, {*handle});
  }

  tf::Tensor Run(tf::OpKernelContext* context, const Value& value) const {
    std::vector<tf::Tensor> arguments;
    for (const int argument : value.arguments) arguments.push_back(TensorOf(context, argument));
    return Run(context, value, std::move(arguments));
  }

  // As the arguments are second references, the kernel cannot write to their buffers.
  tf::Tensor Run(tf::OpKernelContext* context, const Value& value,
                 std::vector<tf::Tensor> arguments) const {
    std::vector<tf::TensorValue> inputs;
    for (tf::Tensor& argument : arguments) inputs.emplace_back(&argument);
    const tf::AllocatorAttributes attributes;
    tf::OpKernelContext::Params parameters;
    parameters.op_kernel = value.kernel.get();
    parameters.device = context->device();
    parameters.resource_manager = context->resource_manager();
    parameters.inputs = inputs;
    parameters.output_attr_array = &attributes;
    tf::OpKernelContext own(&parameters, 1);
    value.kernel->Compute(&own);
    if (!own.status().ok()) {
      Fail(static_cast<ErrorCode>(own.status().code()), value.kernel->name(), ": ",
           std::string(own.status().message()));
    }
    return *own.mutable_output(0);
  }

  std::mutex mutex_;
  std::vector<Value> values_;
  std::vector<int> outputs_, reads_;
  std::vector<int> passing_;  // The values that this call does not keep.
  // While every derived output is kept, the limit under which that was decided.
  int64_t settled_room_ = -1;
  std::shared_ptr<void> registration_;  // Last, so that it ends first.
};

REGISTER_KERNEL_BUILDER(Name("ConvxlaWeights").Device(tf::DEVICE_CPU), WeightsKernel);

}  // namespace
}  // namespace convxla
