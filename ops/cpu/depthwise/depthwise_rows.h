#ifndef OPS_CPU_DEPTHWISE_DEPTHWISE_ROWS_H_
#define OPS_CPU_DEPTHWISE_DEPTHWISE_ROWS_H_

#include "ops/cpu/jobs.h"

namespace convxla::cpu {

// What the depthwise jobs share. They work on pieces of output rows, straight from the input,
// through a table of pixel pointers in which all padding points at one pixel of zeros.
class DepthwiseRows {
 public:
  const JobNeeds& needs() const { return needs_; }

 protected:
  DepthwiseRows(const Problem& problem, const Correlation& c, int workers);

  int64_t pieces() const { return c_.planes() * c_.axes[1].output * columns_.count(); }
  int64_t pixel_bytes() const {
    return ScratchLayout::Of(c_.groups * c_.in_channels, sizeof(float));
  }
  // The tables come first in scratch.
  int64_t table_bytes() const { return ScratchLayout::Of(workers_, table_pitch_, sizeof(void*)); }
  double CyclesPerPixel() const;

  // Calls body(tap, channel in group, groups, packed) for runs of groups that are contiguous in
  // the packed filter, on several threads if it is large.
  template <class Body>
  void ForEachRun(const Call& call, float* filter, Body body) const {
    const bool gapless = vector_groups_ * c_.out_channels == floats_.lanes;
    const Split runs{c_.groups, gapless ? c_.groups : vector_groups_};
    constexpr int64_t kFloatsPerWorker = 8 << 10;
    const int workers = std::clamp<int64_t>(filter_floats_ / kFloatsPerWorker, 1, workers_);
    call.ParallelFor(c_.taps() * c_.in_channels, workers, [&](int64_t task, int) {
      const int64_t tap = task / c_.in_channels, in = task % c_.in_channels;
      float* row =
          filter +
          ((tap / row_taps_ * c_.in_channels + in) * row_taps_ + tap % row_taps_) * filter_pitch_;
      for (int64_t i = 0; i < runs.count(); ++i) {
        const int64_t first = runs[i].begin;
        body(tap, in, runs[i],
             row + first / vector_groups_ * floats_.lanes +
                 first % vector_groups_ * c_.out_channels);
      }
    });
  }

  // The filter gradient adds to `filter`.
  void RunPieces(const Call& call, Range pieces, float* filter, const void* zeros,
                 int worker) const;

  const Correlation& c_;
  const ProductKernels& floats_;
  int workers_;
  int64_t vector_groups_, vectors_, filter_pitch_, filter_floats_;
  Split columns_;
  int64_t row_taps_;
  bool on_dots_;  // See Kernels::depthwise_dots.
  JobNeeds needs_;

 private:
  // Table entries in each filter row for so many outputs.
  int64_t Span(int64_t outputs) const {
    return slides_ ? (outputs - 1) * c_.axes[2].stride + row_taps_ : outputs;
  }

  void FillTable(const Call& call, int64_t plane, int64_t row, Range columns, const void* zeros,
                 const void** table) const;

  DepthwiseKernels kernels_{};
  bool slides_;
  int64_t table_pitch_;
};

}  // namespace convxla::cpu

#endif  // OPS_CPU_DEPTHWISE_DEPTHWISE_ROWS_H_
