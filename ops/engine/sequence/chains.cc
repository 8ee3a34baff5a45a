#include "ops/engine/sequence/chains.h"

#include <algorithm>
#include <optional>

#include "ops/engine/region/region.h"

namespace convxla {
namespace {

constexpr int kMostHeads = 3;
// A filter on so few channels is small whatever its window.
constexpr int64_t kFewChannels = 4;

// Its problem, if it has a head with no window, or with few weights in each sum.
std::optional<Problem> LightProblem(const Members& members, const Member& member) {
  const int head = LastHead(member.program);
  if (head < 0) return std::nullopt;
  const Step& step = member.program[head];
  if (step.kind != StepKind::kConvolution && step.kind != StepKind::kDense) return std::nullopt;
  const Problem problem = members.Shaped(member).ProblemOf(head);
  const bool is_light = problem.taps() == 1 || problem.group_in_channels() <= kFewChannels;
  return is_light && problem.type != DType::kF64 ? std::optional(problem) : std::nullopt;
}

// The second's head reads the first's result.
Member Joined(const Member& first, const Member& second) {
  Member joined = first;
  joined.name = LastHead(first.program) < 0 ? second.name : first.name + ">" + second.name;
  joined.result = second.result;
  std::vector<int> positions;  // Of the second's steps.
  for (Step step : second.program) {
    for (int& argument : step.arguments) argument = positions[argument];
    if (step.kind == StepKind::kInput) {
      const int value = second.inputs[step.numbers[0]];
      if (value == first.result) {
        positions.push_back(first.program.size() - 1);
        continue;
      }
      step.numbers[0] = joined.inputs.size();
      joined.inputs.push_back(value);
    }
    positions.push_back(joined.program.size());
    joined.program.push_back(std::move(step));
  }
  return joined;
}

// The positions of the longest chain that begins there.
std::vector<size_t> ChainFrom(const Members& members, const std::vector<int>& uses, size_t first) {
  const std::vector<Member>& list = members.list;
  std::vector<size_t> chain = {first};
  std::optional<Problem> last = LightProblem(members, list[first]);
  int heads = LastHead(list[first].program) >= 0;
  if (heads > 0 && !last) return chain;
  for (size_t next = first + 1; next < list.size() && heads < kMostHeads; ++next) {
    const int value = list[chain.back()].result;
    // A chain ends where its tensors get narrow.
    if (uses[value] != 1 || (last && last->out_channels < last->group_in_channels())) break;
    if (!std::count(list[next].inputs.begin(), list[next].inputs.end(), value)) continue;
    last = LightProblem(members, list[next]);
    if (!last || SoleSource(list[next]) != value) break;
    chain.push_back(next);
    ++heads;
  }
  return chain;
}

}  // namespace

void JoinChains(Members& members, int threads) {
  std::vector<Member>& list = members.list;
  const std::vector<int> uses = members.Uses();
  std::vector<bool> is_taken(members.shapes.size());  // By results.
  for (size_t first = 0; first < list.size();) {
    const std::vector<size_t> chain =
        is_taken[list[first].result] ? std::vector{first} : ChainFrom(members, uses, first);
    Member joined = list[first];
    for (size_t i = 1; i < chain.size(); ++i) joined = Joined(joined, list[chain[i]]);
    for (const size_t position : chain) is_taken[list[position].result] = true;
    if (chain.size() == 1 ||
        !Region(joined.program, members.InputShapes(joined), Timing::kNever, threads).has_bands()) {
      ++first;
      continue;
    }
    list[chain.back()] = std::move(joined);
    for (size_t i = chain.size() - 1; i-- > 0;) list.erase(list.begin() + chain[i]);
  }
}

}  // namespace convxla
