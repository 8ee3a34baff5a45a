// Depthwise convolution and small groups, straight from the input through a table of pixel
// pointers in which all padding points at one pixel of zeros.
#include <cstring>

#include "ops/core/error.h"
#include "ops/cpu/algorithms.h"
#include "ops/cpu/instruction_set.h"
#include "ops/cpu/jobs.h"
#include "ops/cpu/reduction.h"

namespace convxla::cpu {
namespace {

// The most outputs that one table serves.
constexpr int64_t kMaxColumns = 128;

class DepthwiseJob {
 public:
  DepthwiseJob(const Problem& problem, const Correlation& c, const Resources& resources)
      : c_(c),
        floats_(ActiveKernels().f32),
        workers_(resources.threads),
        gradient_(problem.kind == Kind::kBackwardFilter),
        vector_groups_(floats_.lanes / std::max(c.in_channels, c.out_channels)),
        vectors_(CeilDiv(c.groups, vector_groups_)),
        filter_pitch_(SpreadPitch(vectors_ * floats_.lanes)),
        columns_(Split::Even(c.axes[2].output, kMaxColumns, 8)) {
    const CorrelationAxis& width = c.axes[2];
    const Grouping grouping = vector_groups_ == floats_.lanes ? Grouping::kDepthwise
                              : vector_groups_ > 1            ? Grouping::kSmallGroups
                                                              : Grouping::kOneGroup;
    if (width.dilation == 1 && width.taps <= 7 && width.stride <= 2) {
      kernels_ = ActiveKernels().depthwise(problem.type, grouping, width.taps, width.stride);
    }
    slides_ = kernels_.forward != nullptr;
    if (!slides_) kernels_ = ActiveKernels().depthwise(problem.type, grouping, 1, 1);
    row_taps_ = slides_ ? width.taps : 1;

    const int64_t pieces = c.planes() * c.axes[1].output * columns_.count();
    tasks_ = Split::Into(pieces, gradient_ ? ReductionParts(pieces * CeilDiv(columns_.block, 8), 1,
                                                            workers_, c.pixels() / 384)
                                           : 8 * workers_);
    filter_floats_ = c.taps() * c.in_channels * filter_pitch_;
    table_entries_ = c.taps() / row_taps_ * Span(columns_.block);
    ScratchLayout scratch;
    sums_at_ = scratch.Add(gradient_ ? tasks_.count() : 0, filter_floats_, sizeof(float));
    zeros_at_ = scratch.Add(c.groups * c.in_channels, sizeof(float));
    tables_at_ = scratch.Add(workers_, SpreadPitch(table_entries_), sizeof(void*));

    const double products = c.taps() * c.in_channels * (slides_ ? 1.1 : 1.6);
    const double per_pixel = vectors_ * (products + 4) * CyclesPerVector(floats_) + c.taps();
    needs_ = {c.pixels() * per_pixel, scratch.bytes(),
              ScratchLayout::Of(gradient_ ? 0 : filter_floats_, sizeof(float)), 8 * per_pixel};
  }

  static constexpr bool kPreparesFilter = true;
  const JobNeeds& needs() const { return needs_; }
  std::string layout() const { return Concat("depthwise ", row_taps_); }

  void Prepare(const Call& call, char* prepared) const {
    float* const filter = reinterpret_cast<float*>(prepared);
    std::fill_n(filter, filter_floats_, 0.f);
    ForEachRun(filter, [&](int64_t tap, int64_t in, Range groups, float* packed) {
      floats_.gather({call.filter(c_.FilterOffset(groups.begin, tap, in, 0)), call.problem().type,
                      groups.size, c_.filter_group_step, c_.out_channels,
                      c_.out_channels > 1 ? c_.filter_out_step : 1, packed, c_.out_channels,
                      c_.out_channels});
    });
  }

  bool Run(const Call& call, const char* prepared) const {
    float* const sums = At<float>(call.scratch(), sums_at_);
    std::memset(At(call.scratch(), zeros_at_), 0, tables_at_ - zeros_at_);
    call.ParallelFor(tasks_.count(), workers_, [&](int64_t task, int worker) {
      float* const filter =
          gradient_ ? sums + task * filter_floats_ : At<float>(const_cast<char*>(prepared), 0);
      if (gradient_) std::fill_n(filter, filter_floats_, 0.f);
      RunPieces(call, tasks_[task], filter,
                At<const void*>(call.scratch(), tables_at_) + worker * SpreadPitch(table_entries_));
    });
    if (gradient_) StoreGradient(call, sums);
    return true;
  }

 private:
  // Table entries in each filter row for so many outputs.
  int64_t Span(int64_t outputs) const {
    return slides_ ? (outputs - 1) * c_.axes[2].stride + row_taps_ : outputs;
  }

  // Calls body(tap, channel in group, groups, packed) for runs of groups that are contiguous in
  // the packed filter.
  template <class Body>
  void ForEachRun(float* filter, Body body) const {
    const bool gapless = vector_groups_ * c_.out_channels == floats_.lanes;
    const Split runs{c_.groups, gapless ? c_.groups : vector_groups_};
    for (int64_t tap = 0; tap < c_.taps(); ++tap) {
      for (int64_t in = 0; in < c_.in_channels; ++in) {
        float* row =
            filter +
            ((tap / row_taps_ * c_.in_channels + in) * row_taps_ + tap % row_taps_) * filter_pitch_;
        for (int64_t i = 0; i < runs.count(); ++i) {
          const int64_t first = runs[i].begin;
          body(tap, in, runs[i],
               row + first / vector_groups_ * floats_.lanes +
                   first % vector_groups_ * c_.out_channels);
        }
      }
    }
  }

  void StoreGradient(const Call& call, float* sums) const {
    for (int64_t part = 1; part < tasks_.count(); ++part) {
      AddTo(sums, sums + part * filter_floats_, filter_floats_);
    }
    ForEachRun(sums, [&](int64_t tap, int64_t in, Range groups, float* packed) {
      const int64_t offset = c_.FilterOffset(0, tap, in, 0);
      call.Store(packed, 0, 1, &offset,
                 {groups.begin * c_.out_channels, groups.size * c_.out_channels});
    });
  }

  void FillTable(const Call& call, int64_t plane, int64_t row, Range columns,
                 const void** table) const {
    const CorrelationAxis &height = c_.axes[1], &width = c_.axes[2];
    const void* const zeros = At(call.scratch(), zeros_at_);
    const int64_t span = Span(columns.size), step = slides_ ? 1 : width.stride;
    const int64_t pixel_bytes = width.input_step * SizeOf(call.problem().type);
    for (int64_t depth_tap = 0; depth_tap < c_.axes[0].taps; ++depth_tap) {
      const int64_t origin = c_.InputPlaneOffset(plane, depth_tap);
      for (int64_t height_tap = 0; height_tap < height.taps; ++height_tap) {
        const int64_t y = row * height.stride + height_tap * height.dilation - height.pad;
        const bool inside = origin >= 0 && y >= 0 && y < height.input;
        const char* pixels =
            static_cast<const char*>(call.input(inside ? origin + y * height.input_step : 0));
        const uint64_t limit = inside ? width.input : 0;
        for (int64_t tap = 0; tap < width.taps; tap += row_taps_) {
          int64_t x = columns.begin * width.stride + tap * width.dilation - width.pad;
          for (int64_t i = 0; i < span; ++i, x += step) {
            *table++ = static_cast<uint64_t>(x) < limit ? pixels + x * pixel_bytes : zeros;
          }
        }
      }
    }
  }

  void RunPieces(const Call& call, Range pieces, float* filter, const void** table) const {
    OutputStage stage = call.stage();
    if (gradient_) stage.data = const_cast<void*>(call.output(0));
    for (int64_t piece = pieces.begin; piece < pieces.end(); ++piece) {
      const Range columns = columns_[piece % columns_.count()];
      const int64_t line = piece / columns_.count();
      const int64_t plane = line / c_.axes[1].output, row = line % c_.axes[1].output;
      FillTable(call, plane, row, columns, table);
      const CorrelationAxis &height = c_.axes[1], &width = c_.axes[2];
      const int64_t output = c_.OutputOffset(plane, row, columns.begin);
      const int64_t below =
          row * height.stride + (height.taps - 1) * height.dilation + 1 - height.pad;
      const int64_t next_input =
          std::max<int64_t>(c_.InputPlaneOffset(plane, 0) + below * height.input_step +
                                columns.begin * width.stride * width.input_step,
                            0);
      (gradient_ ? kernels_.filter_gradient : kernels_.forward)(
          {table, Span(columns.size), c_.taps() / row_taps_, columns.size,
           c_.groups * c_.in_channels, c_.groups * c_.out_channels, c_.in_channels, c_.out_channels,
           vector_groups_, filter, filter_pitch_, &stage, output, width.output_step,
           static_cast<const char*>(call.input(next_input)),
           At(stage.data, (output + height.output_step) * SizeOf(stage.type))});
    }
  }

  const Correlation& c_;
  const ProductKernels& floats_;
  int workers_;
  bool gradient_;
  int64_t vector_groups_, vectors_, filter_pitch_;
  Split columns_, tasks_;
  DepthwiseKernels kernels_{};
  bool slides_;
  int64_t row_taps_, filter_floats_, table_entries_;
  JobNeeds needs_;
  int64_t sums_at_, zeros_at_, tables_at_;
};

class DepthwiseAlgorithm : public Algorithm {
 public:
  using Algorithm::Algorithm;

  std::string Refusal(const Problem& problem, const Resources&) const override {
    if (!ComputesInFloat32(problem.type)) return "takes only float32, float16 and bfloat16";
    const int lanes = ActiveKernels().f32.lanes;
    if (std::max(problem.group_in_channels(), problem.group_out_channels()) <= lanes) return "";
    return Concat("takes at most ", lanes, " input and output channels in each group");
  }
  std::unique_ptr<Executable> Compile(const Problem& problem,
                                      const Resources& resources) const override {
    return std::make_unique<Jobs<DepthwiseJob>>(problem, resources);
  }
};

}  // namespace

std::shared_ptr<const Algorithm> Depthwise() {
  Algorithm::Traits traits{"depthwise"};
  traits.layout = Layout::kChannelsLast;
  return std::make_shared<DepthwiseAlgorithm>(traits);
}

}  // namespace convxla::cpu
