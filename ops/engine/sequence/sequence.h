#ifndef OPS_ENGINE_SEQUENCE_SEQUENCE_H_
#define OPS_ENGINE_SEQUENCE_SEQUENCE_H_

#include <deque>
#include <functional>

#include "ops/core/error.h"
#include "ops/engine/region/region.h"
#include "ops/engine/sequence/member.h"

namespace convxla {

struct MemberError : Error {
  MemberError(const Error& error, std::string member) : Error(error), member(std::move(member)) {}
  std::string member;  // Its name.
};

// Regions that run one after another on a CPU, planned together for the inputs' shapes. Any number
// of threads may run it at once. It may throw Error, or MemberError.
class Sequence {
 public:
  // Is given a member's name as that begins. What it returns is released at the member's end.
  using Tracer = std::function<std::shared_ptr<void>(const std::string& name)>;

  // `members.shapes` has those of the inputs, which are the first values. Each member's result is
  // the next one. The outputs are results, and differ.
  Sequence(Members members, Timing timing, int threads);

  const Shape& shape(int output) const { return members_.shapes[members_.outputs[output]]; }

  void Run(const RegionCall& call, void* const* outputs, const Tracer& tracer = nullptr) const;

 private:
  void PlaceResults();

  Members members_;
  const int inputs_;
  std::deque<Region> regions_;
  std::vector<int64_t> offsets_;  // Of each value in the arena, if it lies there.
  int64_t arena_bytes_;
};

}  // namespace convxla

#endif  // OPS_ENGINE_SEQUENCE_SEQUENCE_H_
