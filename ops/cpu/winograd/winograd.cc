#include "ops/core/error.h"
#include "ops/cpu/algorithms.h"
#include "ops/cpu/direct/direct_filter_job.h"
#include "ops/cpu/direct/direct_job.h"
#include "ops/cpu/direct/repaired_jobs.h"
#include "ops/cpu/winograd/winograd_filter_job.h"
#include "ops/cpu/winograd/winograd_job.h"

namespace convxla::cpu {
namespace {

// Beyond this the transformed tiles leave every cache, and one running sum over them grows long.
constexpr int64_t kMaxFewTiles = 4096;

class WinogradAlgorithm : public Algorithm {
 public:
  WinogradAlgorithm(Traits traits, int points, WinogradSchedule schedule)
      : Algorithm(std::move(traits)), points_(points), schedule_(schedule) {}

  std::string Refusal(const Problem& problem, const Resources&) const override {
    if (!ComputesInFloat32(problem.type)) return "takes only float32, float16 and bfloat16";
    bool saves_work = false;
    for (const Correlation& c : Correlations(problem)) {
      int transformed_axes = 0;
      for (const CorrelationAxis& axis : {c.axes[1], c.axes[2]}) {
        if (axis.stride > 1 && axis.dilation > 1) return "takes a stride or a dilation, not both";
        transformed_axes += axis.taps > axis.stride;
      }
      if (points_ > 6 && transformed_axes > 1 && problem.type == DType::kF32) {
        return "in two dimensions, 8 points are not accurate enough for float32";
      }
      if (schedule_ == WinogradSchedule::kFewTiles &&
          WinogradTiles(c, points_).count() > kMaxFewTiles) {
        return Concat("takes at most ", kMaxFewTiles, " tiles");
      }
      saves_work |= transformed_axes > 0;
    }
    return saves_work ? "" : "needs a filter that is larger than its stride";
  }

  bool Mixes(const Problem& problem, int axis) const override {
    const std::vector<Correlation> all = Correlations(problem);
    return std::any_of(all.begin(), all.end(),
                       [&](const Correlation& c) { return WinogradTiles(c, points_).Mixes(axis); });
  }

  std::unique_ptr<Executable> Compile(const Problem& problem,
                                      const Resources& resources) const override {
    if (problem.kind == Kind::kBackwardFilter) {
      return std::make_unique<RepairedJobs<WinogradFilterJob, DirectFilterJob>>(problem, resources,
                                                                                points_, schedule_);
    }
    return std::make_unique<RepairedJobs<WinogradJob, DirectJob>>(problem, resources, points_,
                                                                  schedule_);
  }

 private:
  int points_;
  WinogradSchedule schedule_;
};

}  // namespace

std::shared_ptr<const Algorithm> Winograd(int points, WinogradSchedule schedule) {
  Algorithm::Traits traits{
      Concat("winograd_", points, schedule == WinogradSchedule::kFewTiles ? "_few_tiles" : "")};
  traits.transform = true;
  traits.rounds_floats_to_int8 = false;
  traits.layout = Layout::kChannelsLast;
  return std::make_shared<WinogradAlgorithm>(traits, points, schedule);
}

}  // namespace convxla::cpu
