#include "ops/engine/primitive.h"

#include <algorithm>
#include <tuple>

#include "ops/core/arithmetic.h"
#include "ops/core/error.h"
#include "ops/core/problem_text.h"
#include "ops/cpu/cpu_device.h"
#include "ops/cpu/winograd/masks.h"
#include "ops/engine/tuner.h"

namespace convxla {
namespace {

// How often a run looks for kept filters whose weights are gone.
constexpr int64_t kRunsBetweenSweeps = 256;
// While memory is too short for tuning, the runs between two tries double up to this.
constexpr int64_t kMostRunsBetweenTries = 1024;

// All that plans depend on, beside the problem and the pinned algorithm.
using Conditions = std::tuple<uint64_t, const DeviceDescription*, int, bool, bool, bool, int64_t>;

Conditions ConditionsOf(const Operands& scalars, const BackendConfig& config, Device& device) {
  const DeviceDescription& description = device.description();
  const bool scaled = description.is_gpu && scalars.is_scaled();
  return {Epoch(), &description,        device.threads(), config.tensor_cores, config.deterministic,
          scaled,  config.scratch_limit};
}

// Whether preparing the filter is enough of the work to change which algorithm is best. Where it is
// not, one tuning serves callers that keep the filter and callers that don't.
bool FilterWorkCounts(const Problem& problem) {
  constexpr int64_t kLargeFilter = 1 << 15, kFewPixels = 4096;
  return problem.filter().elements() >= kLargeFilter && problem.output_pixels() <= kFewPixels;
}

// One algorithm's plans. Both give the same bits.
struct Forms {
  Forms() = default;
  // `scratch_limit` is the caller's.
  Forms(Plan plan, const Planner& planner, bool keeps, int64_t scratch_limit)
      : plain(std::move(plan)) {
    if (!keeps) return;
    Plan other = planner.WithKeptFilter(true).Replan(plain);
    if (!other.refusal.empty() || other.kept_bytes == 0 || other.scratch_bytes > scratch_limit)
      return;
    kept_format = KeptFormat(other);
    kept = std::move(other);
  }

  Plan plain;                // Prepares the filter in each run.
  std::optional<Plan> kept;  // Runs on a kept filter, if the algorithm has a use for one.
  std::string kept_format;
};

}  // namespace

struct Primitive::Plans {
  Conditions conditions;
  std::string pinned;
  Cache::Entry record;
  Forms usual;
  // Whether that is a transform of the filter, which a masked one must not get.
  bool minds_masks = false;
  mutable std::optional<Forms> masked;  // Set once, under the primitive's mutex.
  bool may_keep = false;
  int64_t runs_between_tries = 0;  // For a provisional choice.
  // For that; or where the timing was postponed, the runs after which this problem alone has earned
  // it.
  mutable std::atomic<int64_t> runs_until_timing{0};
};

std::shared_ptr<const Primitive::Plans> Primitive::Current(const Operands& operands,
                                                           const BackendConfig& config,
                                                           Device& device, FilterWatch* watch) {
  Tuner& tuner = Tuner::Get();
  const bool may_keep = watch != nullptr;
  const Conditions conditions = ConditionsOf(operands, config, device);
  std::unique_lock<std::mutex> lock(mutex_);
  const std::shared_ptr<const Plans> last = plans_;
  lock.unlock();
  if (last && last->conditions == conditions && last->pinned == config.algorithm &&
      (last->may_keep || !may_keep)) {
    if (!last->record) return last;
    const bool waits = last->record->postponed || last->runs_between_tries > 0;
    if (!waits || --last->runs_until_timing != 0) {
      ++tuner.counters().hits;
      last->record->used.store(true, std::memory_order_relaxed);
      return last;
    }
  }

  const auto plans = std::make_shared<Plans>();
  plans->conditions = conditions;
  plans->pinned = config.algorithm;
  plans->may_keep = may_keep;
  const Planner planner(device, config, operands);
  const bool keeps = may_keep && planner.settings().kept_filter_limit > 0;
  const int64_t limit = std::min(config.scratch_limit, planner.workspace_limit());
  Plan plan;
  if (config.algorithm.empty()) {
    // A deterministic choice must not depend on who calls.
    const bool as_kept = keeps && !planner.deterministic() && FilterWorkCounts(problem_);
    const Planner chooser = planner.WithKeptFilter(as_kept);
    Tuner::Choice choice = timing_ == Timing::kNever
                               ? Tuner::Choice{tuner.ChooseWithin(problem_, chooser, limit)}
                               : tuner.Choose(problem_, chooser, timing_);
    plans->record = choice.record;
    plans->runs_until_timing = static_cast<int64_t>(
        2 + TuningBudget::Price(problem_, choice.plan.cost) / choice.plan.cost);
    if (choice.provisional) {
      plans->runs_until_timing = plans->runs_between_tries =
          std::clamp<int64_t>(last ? 2 * last->runs_between_tries : 0, 1, kMostRunsBetweenTries);
    }
    plan = as_kept ? planner.Replan(choice.plan) : std::move(choice.plan);
    if (!plan.refusal.empty() || plan.scratch_bytes > limit)
      plan = tuner.ChooseWithin(problem_, planner, limit);
    plans->minds_masks =
        plan.algorithm->traits().transform && problem_.kind != Kind::kBackwardFilter;
  } else {
    plan = planner.Pinned(problem_, config.algorithm, config.scratch_limit);
  }
  if (!config.algorithm.empty() || (plans->record && plans->record->is_default))
    tuner.CheckOnce(plan, planner);
  plans->usual = Forms(std::move(plan), planner, keeps, config.scratch_limit);
  if (watch && last && last->usual.kept_format != plans->usual.kept_format)
    watch->Drop(last->usual.kept_format);
  lock.lock();
  return plans_ = plans;
}

void Primitive::Run(const Operands& given, const BackendConfig& config, Device& device,
                    void* scratch, const Keeping* keeping) {
  if (is_empty_) return RunEmpty(problem_, given, device);
  Tuner& tuner = Tuner::Get();
  const bool on_cpu = !device.description().is_gpu;
  const std::shared_ptr<const Plans> plans =
      Current(given, config, device, keeping ? keeping->watch : nullptr);

  // A mask may come and go with the weights, so each run looks for one.
  const bool is_masked = plans->minds_masks && cpu::IsMasked(problem_, given.filter);
  if (is_masked) {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (!plans->masked) {
      const Planner planner = Planner(device, config, given).WithoutTransforms();
      const int64_t limit = std::min(config.scratch_limit, planner.workspace_limit());
      plans->masked.emplace(tuner.ChooseWithin(problem_, planner, limit), planner,
                            plans->may_keep && planner.settings().kept_filter_limit > 0,
                            config.scratch_limit);
    }
  }
  const Forms& forms = is_masked ? *plans->masked : plans->usual;

  Memory prepared;
  if (keeping && forms.kept) {
    const Plan& plan = *forms.kept;
    FilterWatch::Sighting sighting =
        keeping->watch->See(given.filter, on_cpu ? filter_bytes_ : 0, forms.kept_format);
    prepared = std::move(sighting.prepared);
    if (sighting.steady) {
      const auto kept = KeptFilters::Get().Keep(
          given.filter, keeping->buffer, forms.kept_format, plan.kept_bytes, [&] {
            Memory memory = device.Allocate(plan.kept_bytes);
            if (memory) PrepareFilter(plan, given.filter, memory.get(), device);
            return memory;
          });
      keeping->watch->Add(given.filter, kept);
      if (kept) prepared = kept->prepared();
    }
  }
  Operands operands = given;
  operands.kept_filter = prepared.get();

  const Plan* plan = prepared ? &*forms.kept : &forms.plain;
  std::optional<Plan> smaller;
  Memory allocated;
  // Asking an allocator takes as long as a tiny convolution. At the end of the array, a sanitizer
  // sees what runs past it.
  alignas(64) char small_scratch[8 << 10];
  if (!scratch && on_cpu && plan->scratch_bytes <= int64_t{sizeof small_scratch})
    scratch = std::end(small_scratch) - RoundUp(plan->scratch_bytes, 64);
  while (!scratch && plan->scratch_bytes > 0) {
    allocated = device.Allocate(plan->scratch_bytes);
    scratch = allocated.get();
    if (scratch) break;
    const Planner planner = Planner(device, config, operands).WithoutTransforms();
    // A deterministic result must not depend on how much memory happens to be free.
    if (!config.algorithm.empty() || planner.deterministic()) {
      Fail(ErrorCode::kResourceExhausted, "could not allocate the ", plan->scratch_bytes,
           " bytes of scratch that ", plan->algorithm->name(), " needs for ", ToString(problem_));
    }
    smaller = tuner.ChooseWithin(problem_, planner, plan->scratch_bytes - 1);
    plan = &*smaller;
  }
  if (on_cpu) cpu::AdviseHugePages(operands.result(problem_.kind), result_bytes_);
  RunPlan(*plan, operands, scratch, device);
  tuner.budget().Earn(plan->cost);
  if (++tuner.counters().runs % kRunsBetweenSweeps == 0) KeptFilters::Get().SweepUnlessBusy();
}

}  // namespace convxla
