#include "ops/engine/sequence/sequence.h"

#include <algorithm>

#include "ops/engine/sequence/arena.h"
#include "ops/engine/sequence/chains.h"
#include "ops/engine/sequence/thinning.h"
#include "ops/engine/tuner.h"

namespace convxla {
namespace {

template <class Body>
void InNameOf(const Member& member, Body body) {
  try {
    body();
  } catch (const Error& error) {
    throw MemberError(error, member.name);
  }
}

}  // namespace

Sequence::Sequence(Members members, Timing timing, int threads)
    : members_(std::move(members)), inputs_(members_.shapes.size()) {
  for (const Member& member : members_.list) {
    InNameOf(member, [&] {
      const ShapedProgram program = members_.Shaped(member);
      constexpr int64_t kMostElements = int64_t{1} << 56;  // So that bytes can be counted.
      Require(program.elements(program.result()) <= kMostElements, "the result is too large");
      members_.shapes.push_back(program.shape(program.result()));
    });
  }
  Thin(members_);
  JoinChains(members_, threads);
  for (const Member& member : members_.list) {
    InNameOf(member, [&] {
      regions_.emplace_back(member.program, members_.InputShapes(member), timing, threads);
    });
  }
  PlaceResults();
}

void Sequence::PlaceResults() {
  const std::vector<Member>& list = members_.list;
  std::vector<size_t> last_readers(members_.shapes.size());
  for (size_t i = 0; i < list.size(); ++i) {
    last_readers[list[i].result] = i;
    for (const int value : list[i].inputs) last_readers[value] = i;
  }
  std::vector<Lifetime> tensors;
  std::vector<int> tensor_of(members_.shapes.size(), -1);
  for (size_t i = 0; i < list.size(); ++i) {
    const std::vector<int>& inputs = list[i].inputs;
    const int result = list[i].result;
    if (std::count(members_.outputs.begin(), members_.outputs.end(), result)) continue;
    const int64_t bytes = regions_[i].program().bytes(regions_[i].program().result());
    for (const int reusable : regions_[i].reusable_inputs()) {
      const int value = inputs[reusable];
      if (tensor_of[value] >= 0 && tensors[tensor_of[value]].bytes == bytes &&
          last_readers[value] == i && std::count(inputs.begin(), inputs.end(), value) == 1)
        tensor_of[result] = tensor_of[value];
    }
    if (tensor_of[result] < 0) {
      tensor_of[result] = tensors.size();
      tensors.push_back({bytes, i});
    }
    tensors[tensor_of[result]].last = last_readers[result];
  }
  arena_bytes_ = Place(tensors);
  for (const int tensor : tensor_of) offsets_.push_back(tensor < 0 ? 0 : tensors[tensor].offset);
}

void Sequence::Run(const RegionCall& call, void* const* outputs, const Tracer& tracer) const {
  const TuningBudget::Request request(Tuner::Get().budget());
  const Arena arena(arena_bytes_, call.device);
  std::vector<const void*> values(offsets_.size()), inputs;
  std::copy_n(call.inputs, inputs_, values.begin());
  for (size_t value = inputs_; value < values.size(); ++value)
    values[value] = arena.data() + offsets_[value];
  for (size_t i = 0; i < members_.outputs.size(); ++i) values[members_.outputs[i]] = outputs[i];

  std::vector<std::optional<Primitive::Keeping>> keeping;
  auto region = regions_.begin();
  for (const Member& member : members_.list) {
    const std::shared_ptr<void> trace = tracer ? tracer(member.name) : nullptr;
    inputs.clear();
    keeping.clear();
    for (const int value : member.inputs) {
      inputs.push_back(values[value]);
      keeping.push_back(call.keeping && value < inputs_ ? call.keeping[value] : std::nullopt);
    }
    InNameOf(member, [&] {
      region++->Run({inputs.data(), keeping.data(), call.config, call.device},
                    const_cast<void*>(values[member.result]));
    });
  }
}

}  // namespace convxla
