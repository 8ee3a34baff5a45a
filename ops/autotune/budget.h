#ifndef OPS_AUTOTUNE_BUDGET_H_
#define OPS_AUTOTUNE_BUDGET_H_

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "ops/core/problem.h"

namespace convxla {

// What may be spent on the timings that can wait. Timing gains a
// few percent over the cost model, so it gets that share of the work that has been run. It counts
// the cost model's cycles and not seconds, so that a program is tuned alike every time.
class TuningBudget {
 public:
  // Lives as long as a call of a model. A timing beside another such call would measure the
  // contention, and take that call's cores.
  class Request {
   public:
    explicit Request(TuningBudget& budget) : budget_(budget) { ++budget_.requests_; }
    Request(const Request&) = delete;
    ~Request() { --budget_.requests_; }

   private:
    TuningBudget& budget_;
  };

  // About what it takes to time a problem that costs `cost` to run.
  static double Price(const Problem& problem, double cost) {
    constexpr double kFixed = 20e6, kRuns = 16, kMostForRuns = 300e6, kPerWeight = 100;
    return kFixed + std::min(kRuns * cost, kMostForRuns) + kPerWeight * problem.filter().elements();
  }

  void Earn(double cost) {
    if (cycles_.load(std::memory_order_relaxed) < kMost)
      cycles_ += static_cast<int64_t>(std::min<double>(cost * kShare, kMost));
  }
  void Spend(double price) { cycles_ -= static_cast<int64_t>(std::min<double>(price, kMost)); }
  bool allows_timing() const { return cycles_ > 0 && requests_ <= 1; }
  void Reset() { cycles_ = kInitial; }

 private:
  static constexpr double kShare = 0.03;
  // Enough for a few layers.
  static constexpr int64_t kInitial = 200'000'000;
  static constexpr int64_t kMost = 3'000'000'000;
  std::atomic<int64_t> cycles_{kInitial};
  std::atomic<int> requests_{0};
};

}  // namespace convxla

#endif  // OPS_AUTOTUNE_BUDGET_H_
