#include "ops/engine/tuner.h"

#include <algorithm>

#include "ops/autotune/picker.h"
#include "ops/autotune/report.h"
#include "ops/core/error.h"
#include "ops/core/problem_text.h"

namespace convxla {
namespace {

int Level(const Planner& planner) { return planner.deterministic() ? 0 : planner.settings().level; }

// Whether a record had the timing and the checks that a level asks for.
bool Suffices(const Record& record, int level) {
  return record.level >= (level == 4 ? 4 : std::min(level, 1));
}

Candidate AsCandidate(const std::string& name, const Plan& plan, Device& device) {
  return {name, plan.refusal, plan.cost, plan.scratch_bytes,
          [plan, &device](const Operands& operands, void* scratch) {
            RunPlan(plan, operands, scratch, device);
          }};
}

const Outcome* OutcomeOf(const Record* record, const std::string& name) {
  if (!record) return nullptr;
  const auto found = std::find_if(record->candidates.begin(), record->candidates.end(),
                                  [&](const Outcome& outcome) { return outcome.name == name; });
  return found == record->candidates.end() ? nullptr : &*found;
}

// When the picker is left with nothing: the device's general algorithm, whatever the denylist says,
// unless it was seen to fail.
Plan Default(const Record& record, const Planner& planner, Device& device) {
  std::string reasons;
  for (const Outcome& outcome : record.candidates)
    reasons += Concat("\n  ", outcome.name, ": ", outcome.failure);
  const std::string message = Concat("no algorithm is left for ", ToString(record.problem));
  for (const std::string& name : device.DefaultAlgorithms()) {
    const Outcome* outcome = OutcomeOf(&record, name);
    if (outcome && outcome->failed()) break;
    std::optional<Plan> plan;
    Guarded([&] { plan = planner.Pinned(record.problem, name, planner.workspace_limit()); },
            [](auto, auto) {});
    if (!plan) continue;
    Log(Concat("warning: ", message, "; using the default, ", name, reasons));
    return *plan;
  }
  Fail(ErrorCode::kInternal, message, ":", reasons);
}

}  // namespace

Tuner& Tuner::Get() {
  static Tuner* const tuner = new Tuner;
  return *tuner;
}

std::optional<Plan> Tuner::Recall(const Problem& problem, const Planner& planner, Device& device) {
  const std::string context = planner.Context(problem);
  Cache::Entry record = cache_.Find(device.description(), context, problem);
  // What a deterministic run chooses must not depend on what ran before or on a file. A GPU's
  // engines are tuned to the exact shape.
  if (planner.deterministic() && record && record->timed) return std::nullopt;
  if (!record && !planner.deterministic() && !device.description().is_gpu) {
    record = cache_.FindNearby(device.description(), context, problem);
  }
  if (!record || !Suffices(*record, Level(planner))) return std::nullopt;
  // Strict mode keeps raising, rather than let a second call pass.
  if (planner.settings().strict && HasFault(*record)) return std::nullopt;
  const int64_t limit = planner.workspace_limit();
  Plan plan = record->is_default ? planner.Pinned(problem, record->algorithm, limit)
                                 : planner.Choosable(problem, record->algorithm, limit);
  if (!plan.refusal.empty()) return std::nullopt;
  ++counters_.hits;
  return plan;
}

Plan Tuner::Tune(const Problem& problem, const Planner& planner, Device& device) {
  ++counters_.misses;
  const int64_t limit = planner.workspace_limit();
  PickerInput input{problem, {}, nullptr, Level(planner), planner.resources().tensor_cores};
  for (const Plan& plan : planner.AllChoosable(problem, limit)) {
    input.candidates.push_back(AsCandidate(plan.algorithm->name(), plan, device));
  }
  input.candidate_for = [&](const std::string& name, const Problem& part) {
    return AsCandidate(name, planner.Choosable(part, name, limit), device);
  };
  const DeviceDescription& description = device.description();
  auto record = std::make_shared<Record>(
      Record{problem, description.name, description.versions, planner.Context(problem)});
  record->level = input.level;
  Pick(input, device, *record);
  for (const Outcome& outcome : record->candidates) counters_.trials += outcome.seconds >= 0;

  const std::string faults = Faults(*record, description);
  if (!faults.empty()) Log(faults);
  cache_.Insert(record);
  if (planner.settings().strict && HasFault(*record))
    Fail(ErrorCode::kInternal, "strict mode: ", faults);
  Plan plan = record->algorithm.empty() ? Default(*record, planner, device)
                                        : planner.Choosable(problem, record->algorithm, limit);
  if (record->algorithm.empty()) {
    record = std::make_shared<Record>(*record);
    record->algorithm = plan.algorithm->name();
    record->timed = false;
    record->is_default = true;
    cache_.Insert(record);
  }
  if (planner.settings().log) Log(Summary(*record));
  return plan;
}

Plan Tuner::Choose(const Problem& problem, const Planner& planner, Device& device) {
  if (auto plan = Recall(problem, planner, device)) return std::move(*plan);
  const DeviceDescription& description = device.description();
  const size_t lock_index =
      description.is_gpu ? 1 + description.ordinal % (device_locks_.size() - 1) : 0;
  const std::lock_guard<std::mutex> lock(device_locks_[lock_index]);
  if (auto plan = Recall(problem, planner, device)) return std::move(*plan);
  return Tune(problem, planner, device);
}

Plan Tuner::ChooseWithin(const Problem& problem, const Planner& planner, Device& device,
                         int64_t scratch_limit) {
  const std::string context = planner.Context(problem);
  Cache::Entry record = cache_.Find(device.description(), context, problem);
  if (!record) record = cache_.FindNearby(device.description(), context, problem);
  // Those that were timed come first, by their times.
  std::optional<Plan> best;
  std::pair<bool, double> least;
  for (Plan& plan : planner.AllChoosable(problem, scratch_limit)) {
    const Outcome* outcome = OutcomeOf(record.get(), plan.algorithm->name());
    if (!plan.refusal.empty() || (outcome && outcome->failed())) continue;
    const bool timed = outcome && outcome->seconds >= 0 && !planner.deterministic();
    const std::pair rank(!timed, timed ? outcome->seconds : plan.cost);
    if (best && rank >= least) continue;
    best = std::move(plan);
    least = rank;
  }
  if (best) return std::move(*best);
  Fail(ErrorCode::kResourceExhausted, "no algorithm runs ", ToString(problem), " in the ",
       scratch_limit, " bytes of scratch that can be had");
}

void Tuner::Clear() {
  cache_.Clear();
  counters_.runs = counters_.hits = counters_.misses = counters_.trials = 0;
}

}  // namespace convxla
