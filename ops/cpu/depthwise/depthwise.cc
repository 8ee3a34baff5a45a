// Depthwise convolution, and groups that are small enough to share a vector.
#include <cstring>

#include "ops/core/error.h"
#include "ops/cpu/algorithms.h"
#include "ops/cpu/depthwise/depthwise_rows.h"
#include "ops/cpu/instruction_set.h"
#include "ops/cpu/reduction.h"

namespace convxla::cpu {
namespace {

// Its prepared filter ends with the pixel of zeros.
class DepthwiseJob : public DepthwiseRows {
 public:
  static constexpr bool kPreparesFilter = true, kIsTasks = true;

  DepthwiseJob(const Problem& problem, const Correlation& c, const Resources& resources)
      : DepthwiseRows(problem, c, resources.threads) {
    constexpr int kTasksPerWorker = 8;
    // What one phase's task reads is still in cache for the next one's.
    const int64_t fitting_pieces = CacheBytes() / 8 / (columns_.block * pixel_bytes());
    tasks_ = Split::Even(pieces(),
                         std::min(fitting_pieces, CeilDiv(pieces(), kTasksPerWorker * workers_)));
    const int64_t paddings = problem.type == DType::kI8 ? ScratchLayout::Of(workers_, c.groups) : 0;
    needs_ = {c.pixels() * CyclesPerPixel(), table_bytes() + paddings,
              ScratchLayout::Of(1. * packed_words() * sizeof(float) + pixel_bytes()),
              8 * CyclesPerPixel(), Follows::kWholePixels};
  }

  std::string layout() const { return Concat("depthwise ", row_taps_, " ", on_dots_); }

  void Prepare(const Call& call, char* prepared) const {
    std::memset(prepared, 0, needs_.prepared_bytes);
    if (on_dots_) return PackWords(call, prepared);
    ForEachRun(call, At<float>(prepared, 0),
               [&](int64_t tap, int64_t in, Range groups, float* packed) {
                 floats_.gather({call.filter(c_.FilterOffset(groups.begin, tap, in, 0)),
                                 call.problem().type, groups.size, c_.filter_group_step,
                                 c_.out_channels, c_.out_channels > 1 ? c_.filter_out_step : 1,
                                 packed, c_.out_channels, c_.out_channels});
               });
  }

  int64_t tasks() const { return tasks_.count(); }
  void RunTask(const Call& call, const char* prepared, int64_t task, int worker) const {
    float* const filter = At<float>(const_cast<char*>(prepared), 0);
    const void* padding = filter + packed_words();
    if (call.padding_value()) {
      padding = std::memset(At(call.scratch(), table_bytes() + worker * c_.groups),
                            call.padding_value(), c_.groups);
    }
    RunPieces(call, tasks_[task], filter, padding, worker);
  }

 private:
  int64_t packed_words() const {
    if (!on_dots_) return filter_floats_;
    return (1 + CeilDiv(c_.taps() / row_taps_, kDotFilterRows) * row_taps_) * filter_pitch_;
  }

  void PackWords(const Call& call, char* prepared) const {
    int32_t* const starts = At<int32_t>(prepared, 0);
    const int input_offset = ActiveKernels().i8.input_offset;
    for (int64_t tap = 0; tap < c_.taps(); ++tap) {
      const int64_t row = tap / row_taps_;
      const int64_t word = (1 + row / kDotFilterRows * row_taps_ + tap % row_taps_) * filter_pitch_;
      int8_t* const to = At<int8_t>(starts + word, row % kDotFilterRows);
      const auto* const from =
          static_cast<const int8_t*>(call.filter(c_.FilterOffset(0, tap, 0, 0)));
      for (int64_t channel = 0; channel < c_.groups; ++channel) {
        to[channel * sizeof(int32_t)] = from[channel];
        starts[channel] -= input_offset * from[channel];
      }
    }
  }

  Split tasks_;
};

class DepthwiseFilterJob : public DepthwiseRows {
 public:
  static constexpr bool kPreparesFilter = false, kIsTasks = false;

  DepthwiseFilterJob(const Problem& problem, const Correlation& c, const Resources& resources)
      : DepthwiseRows(problem, c, resources.threads) {
    parts_ = Split::Into(pieces(), ReductionParts(pieces() * CeilDiv(columns_.block, 8), 1,
                                                  workers_, c.pixels() / 384));
    ScratchLayout scratch;
    scratch.Add(table_bytes());
    zeros_at_ = scratch.Add(pixel_bytes());
    sums_at_ = scratch.Add(parts_.count(), filter_floats_, sizeof(float));
    needs_ = {(c.pixels() + 8.) * CyclesPerPixel(), scratch.bytes()};
  }

  bool Run(const Call& call, const char*) const {
    void* const zeros = std::memset(At(call.scratch(), zeros_at_), 0, pixel_bytes());
    float* const sums = At<float>(call.scratch(), sums_at_);
    call.ParallelFor(parts_.count(), workers_, [&](int64_t part, int worker) {
      float* const own = sums + part * filter_floats_;
      std::fill_n(own, filter_floats_, 0.f);
      RunPieces(call, parts_[part], own, zeros, worker);
    });
    AddParts(call, sums, parts_.count(), filter_floats_, workers_);
    ForEachRun(call, sums, [&](int64_t tap, int64_t in, Range groups, float* packed) {
      const int64_t offset = c_.FilterOffset(0, tap, in, 0);
      call.Store(packed, 0, 1, &offset,
                 {groups.begin * c_.out_channels, groups.size * c_.out_channels});
    });
    return true;
  }

 private:
  Split parts_;
  int64_t zeros_at_, sums_at_;
};

class DepthwiseAlgorithm : public Algorithm {
 public:
  using Algorithm::Algorithm;

  std::string Refusal(const Problem& problem, const Resources&) const override {
    if (problem.type == DType::kI8) {
      constexpr int64_t kMostExactTaps = 1024;
      const bool fits = problem.groups == problem.in_channels &&
                        problem.groups == problem.out_channels && !problem.epilogue.side_input &&
                        problem.epilogue.out_type != DType::kI32 &&
                        problem.taps() <= kMostExactTaps;
      return fits ? ""
                  : "takes int8 with one channel in each group, no side input and no int32 result";
    }
    if (!ComputesInFloat32(problem.type)) return "takes neither float64 nor int32";
    const int lanes = ActiveKernels().f32.lanes;
    if (std::max(problem.group_in_channels(), problem.group_out_channels()) <= lanes) return "";
    return Concat("takes at most ", lanes, " input and output channels in each group");
  }
  std::unique_ptr<Executable> Compile(const Problem& problem,
                                      const Resources& resources) const override {
    if (problem.kind == Kind::kBackwardFilter)
      return std::make_unique<Jobs<DepthwiseFilterJob>>(problem, resources);
    return std::make_unique<Jobs<DepthwiseJob>>(problem, resources);
  }
};

}  // namespace

std::shared_ptr<const Algorithm> Depthwise() {
  Algorithm::Traits traits{"depthwise"};
  traits.layout = Layout::kChannelsLast;
  traits.rounds_floats_to_int8 = false;
  return std::make_shared<DepthwiseAlgorithm>(traits);
}

}  // namespace convxla::cpu
