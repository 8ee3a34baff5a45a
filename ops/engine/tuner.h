#ifndef OPS_ENGINE_TUNER_H_
#define OPS_ENGINE_TUNER_H_

#include <array>
#include <atomic>
#include <mutex>
#include <optional>

#include "ops/autotune/cache.h"
#include "ops/engine/planner.h"

namespace convxla {

// The process's one autotuner.
class Tuner {
 public:
  struct Counters {
    std::atomic<int64_t> runs{0}, hits{0}, misses{0}, trials{0};
  };

  static Tuner& Get();

  // The plan to run, from the cache or by tuning.
  Plan Choose(const Problem& problem, const Planner& planner, Device& device);
  // The best plan within less scratch than the chosen one needs.
  Plan ChooseWithin(const Problem& problem, const Planner& planner, Device& device,
                    int64_t scratch_limit);

  Cache& cache() { return cache_; }
  Counters& counters() { return counters_; }
  void Clear();

 private:
  std::optional<Plan> Recall(const Problem& problem, const Planner& planner, Device& device);
  Plan Tune(const Problem& problem, const Planner& planner, Device& device);

  Cache cache_;
  Counters counters_;
  // Held while timing. The first is the CPU's; GPUs share the rest by ordinal.
  std::array<std::mutex, 33> device_locks_;
};

}  // namespace convxla

#endif  // OPS_ENGINE_TUNER_H_
