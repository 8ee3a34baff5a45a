#include "ops/autotune/trial_rig.h"

namespace convxla {

TrialRig::TrialRig(const Problem& problem, Device& device, bool random_data,
                   const Resources& resources)
    : problem_(problem),
      device_(device),
      random_data_(random_data),
      data_(problem, resources),
      scratch_(device, "scratch"),
      operands_(data_.scalars()) {
  const auto add = [&](const char* name, void* Operands::* member, DType type, int64_t elements) {
    tensors_.push_back({member, type, elements, GuardedBuffer(device, name)});
  };
  const TensorShape output = problem.output();
  add("input", &Operands::input, problem.type, problem.input().elements());
  add("filter", &Operands::filter, problem.type, problem.filter().elements());
  add("output", &Operands::output, output.type, output.elements());
  if (problem.kind == Kind::kFused) {
    const Epilogue& epilogue = problem.epilogue;
    if (epilogue.channel_scale)
      add("scale", &Operands::channel_scale, problem.vector_type(), problem.out_channels);
    if (data_.has_offset())
      add("offset", &Operands::offset, problem.vector_type(), problem.out_channels);
    if (epilogue.bias) add("bias", &Operands::bias, problem.vector_type(), problem.out_channels);
    if (epilogue.side_input)
      add("side input", &Operands::side_input, epilogue.side_type, output.elements());
  }
  FillTensors();
}

void TrialRig::FillTensors() {
  kept_.clear();
  for (Tensor& tensor : tensors_) {
    tensor.buffer.Resize(tensor.elements * SizeOf(tensor.type));
    void* const data = operands_.*tensor.member = tensor.buffer.data();
    if (random_data_ && data != operands_.result(problem_.kind)) {
      data_.Write(device_, tensor.member, tensor.type, tensor.elements, data);
    }
  }
}

const GuardedBuffer& TrialRig::KeptFilter(const Candidate& candidate) {
  if (const auto found = kept_.find(candidate.kept_format); found != kept_.end())
    return found->second;
  GuardedBuffer buffer(device_, "kept filter");
  buffer.Resize(candidate.kept_bytes);
  candidate.prepare(operands_.filter, buffer.data());
  return kept_.emplace(candidate.kept_format, std::move(buffer)).first->second;
}

double TrialRig::Time(const Candidate& candidate) {
  operands_.kept_filter = candidate.kept_bytes ? KeptFilter(candidate).data() : nullptr;
  scratch_.Resize(candidate.scratch_bytes);
  return device_.Time([&] { candidate.run(operands_, scratch_.data()); });
}

std::string TrialRig::FindFault(const Candidate& candidate) {
  std::string damage = scratch_.Damage();
  if (damage.empty() && candidate.kept_bytes) damage = KeptFilter(candidate).Damage();
  for (size_t i = 0; damage.empty() && i < tensors_.size(); ++i)
    damage = tensors_[i].buffer.Damage();
  if (!damage.empty()) return damage;

  const TensorShape shape = problem_.result();
  void* const result = operands_.result(problem_.kind);
  if (IsInteger(shape.type)) {
    // Any integer may be right, but one that follows what was there before was not written.
    const uint64_t first = device_.Checksum(result, shape.bytes());
    device_.Fill(result, shape.bytes(), 0);
    Time(candidate);
    if (device_.Checksum(result, shape.bytes()) != first)
      return "wrong result: left elements unwritten";
  } else if (const int64_t left =
                 device_.CountFilled(result, shape.elements(), SizeOf(shape.type), kUnwritten)) {
    return Concat("wrong result: left ", left, " elements unwritten");
  }
  return data_.Check(device_, result);
}

double TrialRig::TimeAndCheck(const Candidate& candidate, std::string& fault) {
  device_.Fill(operands_.result(problem_.kind), problem_.result().bytes(), kUnwritten);
  const double seconds = Time(candidate);
  fault = FindFault(candidate);
  if (!fault.empty()) FillTensors();  // The next candidate must not get the blame.
  return seconds;
}

}  // namespace convxla
