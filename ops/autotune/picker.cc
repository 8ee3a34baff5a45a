#include "ops/autotune/picker.h"

#include <algorithm>
#include <chrono>
#include <limits>
#include <numeric>
#include <optional>
#include <tuple>
#include <utility>

#include "ops/autotune/trial_rig.h"
#include "ops/core/arithmetic.h"
#include "ops/core/error.h"
#include "ops/core/problem_text.h"

namespace convxla {
namespace {

// A candidate whose cost is this many times a survivor's is not tried.
constexpr double kHopelessCost = 2;
// After each round, those within this factor of the best go on. The first run is a cold one, and on
// CPU it may have waited for a thread to wake.
constexpr double kStayWithin[] = {2, 1.5, 1.3, 1.2, 1.15, 1.12, 1.12, 1.08, 1.08, 1.08};
// What that may have added to it.
constexpr double kColdSeconds = 2e-3;
// On CPU, a problem that costs more than this for each thread (about 5 ms) is tuned on a part.
constexpr double kLargeCycles = 16e6;
constexpr double kLeastPart = 1. / 5;

// Halves the batch, or else the longest side.
std::optional<Problem> Halve(Problem problem) {
  if (problem.batch > 1) {
    problem.batch = CeilDiv(problem.batch, 2);
    return problem;
  }
  Axis& axis = *std::max_element(problem.axes.begin(), problem.axes.end(),
                                 [](auto& a, auto& b) { return a.output() < b.output(); });
  const int64_t cut = axis.output() / 2 * axis.stride;
  if (axis.output() < 32 || cut >= axis.input) return std::nullopt;
  axis.input -= cut;
  return problem;
}

class Race {
 public:
  Race(const PickerInput& input, Device& device, std::vector<Outcome>& outcomes)
      : input_(input), device_(device), outcomes_(outcomes) {}

  // `order` lists the candidates that apply, cheapest first. Returns the winner's index.
  std::optional<size_t> Run(const std::vector<size_t>& order) {
    const Problem part = ChoosePart(input_.candidates[order.front()]);
    TrialRig rig(part, device_, input_.level >= 2, input_.resources);
    for (size_t index : order) Enter(rig, part, index);
    // A passing shortage must not make a slow candidate the choice for good.
    if (short_of_memory_ &&
        (runners_.empty() || runners_.front().candidate.cost * runners_.front().scale >
                                 kHopelessCost * input_.candidates[order.front()].cost)) {
      Fail(ErrorCode::kResourceExhausted, "no scratch for tuning");
    }
    if (runners_.empty()) return std::nullopt;
    // Rounds alternate between candidates, and the least time counts, since noise only adds.
    double slack = device_.description().is_gpu ? 0 : kColdSeconds;
    for (double margin : kStayWithin) {
      std::sort(runners_.begin(), runners_.end(),
                [&](auto& a, auto& b) { return Seconds(a) < Seconds(b); });
      const double limit = margin * Seconds(runners_.front()) + std::exchange(slack, slack / 8);
      while (Seconds(runners_.back()) > limit) runners_.pop_back();
      if (runners_.size() == 1 || !HasTimeFor(runners_.size())) break;
      for (const Runner& runner : runners_) {
        Seconds(runner) = std::min(Seconds(runner), rig.Time(runner.candidate) * runner.scale);
      }
    }
    return Leader().index;
  }

 private:
  struct Runner {
    size_t index;
    Candidate candidate;  // For the part.
    double scale;         // From the part's time to the whole problem's.
  };

  double& Seconds(const Runner& runner) const { return outcomes_[runner.index].seconds; }
  const Runner& Leader() const {
    return *std::min_element(runners_.begin(), runners_.end(),
                             [&](auto& a, auto& b) { return Seconds(a) < Seconds(b); });
  }

  // On CPU, tuning should cost no more than 10 steady calls and 50 ms; this leaves a margin for
  // runs that are slower than the leader's, and for the call itself.
  bool HasTimeFor(size_t runs) const {
    const Runner& leader = Leader();
    const double budget = 6 * Seconds(leader) + (device_.description().is_gpu ? 5 : 0.035);
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start_;
    return spent.count() + runs * Seconds(leader) / leader.scale < budget;
  }

  Problem ChoosePart(const Candidate& favourite) const {
    Problem part = input_.problem;
    if (device_.description().is_gpu) return part;
    const double enough =
        std::max(kLargeCycles * device_.threads(), 2 * kLeastPart * favourite.cost);
    for (double cost = favourite.cost; cost > enough;) {
      const std::optional<Problem> half = Halve(part);
      if (!half) break;
      const Candidate smaller = input_.candidate_for(favourite.name, *half);
      // Once the work on the filter dominates, a part says little about the whole.
      if (!smaller.refusal.empty() || smaller.cost > 0.6 * cost) break;
      part = *half;
      cost = smaller.cost;
    }
    return part;
  }

  // A candidate's first run.
  void Enter(TrialRig& rig, const Problem& part, size_t index) {
    const Candidate& whole = input_.candidates[index];
    Outcome& outcome = outcomes_[index];
    if (!runners_.empty()) {
      const double ratio = whole.cost / input_.candidates[runners_.front().index].cost;
      if (ratio > kHopelessCost) {
        outcome.failure = Concat("not timed: expected to take over ", static_cast<int64_t>(ratio),
                                 " times as long");
        return;
      }
      if (runners_.size() > 1 && !HasTimeFor(2 + runners_.size())) {
        outcome.failure = "not timed: the time for tuning was spent";
        return;
      }
    }
    Candidate candidate = input_.candidate_for(whole.name, part);
    if (!candidate.refusal.empty()) {
      outcome.failure = "not timed: on the part that was tuned, it " + candidate.refusal;
      return;
    }
    const double scale = whole.cost / candidate.cost;
    Guarded(
        [&] {
          if (candidate.slow_to_compile) rig.Time(candidate);
          const double seconds = input_.level >= 4 ? rig.TimeAndCheck(candidate, outcome.failure)
                                                   : rig.Time(candidate);
          outcome.seconds = seconds * scale;
          outcome.passed = input_.level >= 4 && outcome.failure.empty();
        },
        [&](ErrorCode code, const char* message) {
          outcome.failure =
              Concat(code == ErrorCode::kResourceExhausted ? "not timed: " : "failed to launch: ",
                     message);
          short_of_memory_ |= code == ErrorCode::kResourceExhausted;
        });
    if (outcome.failure.empty()) runners_.push_back({index, std::move(candidate), scale});
  }

  const PickerInput& input_;
  Device& device_;
  std::vector<Outcome>& outcomes_;
  std::vector<Runner> runners_;
  bool short_of_memory_ = false;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace

bool Pick(const PickerInput& input, Device& device, Record& record) {
  const std::vector<Candidate>& candidates = input.candidates;
  std::vector<size_t> order;
  for (size_t i = 0; i < candidates.size(); ++i) {
    record.candidates.push_back(
        {candidates[i].name, -1, candidates[i].scratch_bytes, candidates[i].refusal});
    if (candidates[i].refusal.empty()) order.push_back(i);
  }
  if (order.empty()) return true;
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return candidates[a].cost < candidates[b].cost; });
  std::optional<size_t> winner = order.front();
  // On a GPU, CheckChoice() sees to one that has no rival.
  const bool unrivalled =
      device.description().is_gpu &&
      (order.size() == 1 || candidates[order[1]].cost > kHopelessCost * candidates[order[0]].cost);
  if (input.level == 0 || unrivalled) {
    record.algorithm = candidates[*winner].name;
    return true;
  }
  try {
    winner = Race(input, device, record.candidates).Run(order);
    record.timed = true;
  } catch (const Error& error) {
    // With no room for test buffers, the cost model's choice is better than none.
    if (error.code() != ErrorCode::kResourceExhausted) throw;
    const auto sound = std::find_if(order.begin(), order.end(),
                                    [&](size_t i) { return !record.candidates[i].failed(); });
    winner = sound == order.end() ? std::nullopt : std::optional(*sound);
    record.level = 0;
  }
  if (winner) record.algorithm = candidates[*winner].name;
  return record.level == input.level;
}

bool CheckChoice(const PickerInput& input, Device& device, Record& record) {
  std::vector<Outcome>& outcomes = record.candidates;
  std::vector<std::pair<std::tuple<bool, bool, double>, size_t>> ranked;  // With their outcomes.
  for (const Candidate& candidate : input.candidates) {
    if (!candidate.refusal.empty()) continue;
    auto outcome = std::find_if(outcomes.begin(), outcomes.end(),
                                [&](const Outcome& other) { return other.name == candidate.name; });
    if (outcome == outcomes.end()) outcome = outcomes.insert(outcomes.end(), {candidate.name});
    const bool untimed = outcome->seconds < 0;
    if (outcome->failed()) continue;
    ranked.push_back(
        {{candidate.name != record.algorithm, untimed, untimed ? candidate.cost : outcome->seconds},
         static_cast<size_t>(outcome - outcomes.begin())});
  }
  std::sort(ranked.begin(), ranked.end());
  std::optional<TrialRig> rig;
  for (const auto& [_, index] : ranked) {
    Outcome& outcome = outcomes[index];
    record.algorithm = outcome.name;
    bool has_memory = true;
    Guarded(
        [&] {
          if (!rig) rig.emplace(input.problem, device, /*random_data=*/true, input.resources);
          rig->TimeAndCheck(input.candidate_for(outcome.name, input.problem), outcome.failure);
        },
        [&](ErrorCode code, const char* message) {
          has_memory = code != ErrorCode::kResourceExhausted;
          if (has_memory) outcome.failure = Concat("failed to launch: ", message);
        });
    if (!outcome.failed()) return outcome.passed = record.checked = has_memory;
  }
  record.algorithm.clear();
  return true;
}

void ChooseWithoutCheck(const PickerInput& input, Record& record) {
  const Candidate* best = nullptr;
  for (const Candidate& candidate : input.candidates) {
    const Outcome* const outcome = OutcomeOf(&record, candidate.name);
    if (!candidate.refusal.empty() || (outcome && outcome->failed())) continue;
    if (outcome && outcome->passed) {
      best = &candidate;
      break;
    }
    if (!best && candidate.is_plain) best = &candidate;
  }
  if (!best) {
    Fail(ErrorCode::kResourceExhausted, "the GPU has no memory to check an algorithm for ",
         ToString(input.problem), ", and none that takes it may run unchecked");
  }
  // A choice that a file or a timing has made stays on record as such only if it runs.
  record.timed &= record.algorithm == best->name;
  if (!record.timed) record.level = 0;
  record.algorithm = best->name;
}

}  // namespace convxla
