// A result with few channels would leave most lanes idle. So each source pixel is multiplied by all
// the taps at once, as one row of a matrix product, and a result's pixel adds up the products that
// are its own. The phases of an input gradient share that matrix product.
#include <cstring>

#include "ops/core/error.h"
#include "ops/cpu/algorithms.h"
#include "ops/cpu/call.h"
#include "ops/cpu/product.h"

namespace convxla::cpu {
namespace {

// Of the matrix, which then stays in cache, and whose sums are short enough to be accurate.
constexpr int64_t kLongestSide = 1024;
constexpr int64_t kBlockColumns = 10 * kRowsOfAllTiles;
constexpr int kTasksPerWorker = 4;

constexpr int kPixelsAtOnce = 8, kQuad = 4;
using Quad = float __attribute__((vector_size(kQuad * sizeof(float))));

// Four channels of kPixelsAtOnce pixels, each the sum of what lies at its offsets.
void AddUp(const float* from, int64_t from_step, const int64_t* offsets, int64_t count, float* to,
           int64_t to_step) {
  Quad sums[kPixelsAtOnce] = {};
  for (int64_t i = 0; i < count; ++i) {
    const float* const first = from + offsets[i];
#pragma GCC unroll 8
    for (int x = 0; x < kPixelsAtOnce; ++x) {
      Quad term;
      std::memcpy(&term, first + x * from_step, sizeof term);
      sums[x] += term;
    }
  }
#pragma GCC unroll 8
  for (int x = 0; x < kPixelsAtOnce; ++x) std::memcpy(to + x * to_step, &sums[x], sizeof(Quad));
}

// A task goes down a block of the phases' pixels. The products of the last few source rows are in a
// ring, with their padding written out.
class ByTaps : public Executable {
 public:
  ByTaps(const Problem& problem, const Resources& resources)
      : problem_(problem),
        phases_(Correlations(problem)),
        kernels_(ActiveKernels().f32),
        depth_(problem.sum_length() / problem.taps()),
        channels_(problem.result().sizes[4]),
        panels_(Panels(problem.taps() * channels_, kernels_)),
        pitch_(RoundUp(panels_.total, kernels_.lanes)),
        workers_(Workers(problem, resources)) {
    if (phases_.empty()) return;
    down_ = ReachOf(1);
    across_ = ReachOf(2);
    columns_ = Split::Even(across_.outputs, std::max(kBlockColumns, 4 * across_.extra));
    const int64_t strips = problem.batch * columns_.count();
    const int64_t least_cuts = CeilDiv(workers_, strips);
    const int64_t cheap_cuts = down_.outputs / (16 * down_.extra + 1);
    const int64_t wanted_cuts = workers_ > 1 ? CeilDiv(kTasksPerWorker * workers_, strips) : 1;
    rows_ = Split::Into(down_.outputs,
                        RoundUp(std::clamp<int64_t>(cheap_cuts, 1, wanted_cuts), least_cuts));
    tasks_ = strips * rows_.count();
    width_ = columns_.block + across_.extra;

    ScratchLayout local;
    // With spare pixels, which are read but never stored.
    local.Add(((down_.extra + 1.) * width_ + kPixelsAtOnce) * pitch_, sizeof(float));
    widened_at_ = local.Add(problem.type == DType::kF32 ? 0 : width_, depth_, sizeof(float));
    sums_at_ = local.Add(columns_.block + kPixelsAtOnce, RoundUp(channels_, kQuad), sizeof(float));
    tables_at_ = local.Add(2 * width_ + problem.taps(), sizeof(int64_t));
    local_bytes_ = local.bytes();
    ScratchLayout scratch;
    scratch.Add(panels_.count(), depth_, panels_.block, sizeof(float));
    padding_at_ = scratch.Add(pitch_, sizeof(float));
    matrix_at_ = scratch.Add(depth_, pitch_, sizeof(float));
    locals_at_ = scratch.Add(workers_, local_bytes_);
    needs_ = {Cost(), scratch.bytes()};
  }

  void Run(const Operands& operands, void* scratch, Device& device) const override {
    Call call(problem_, operands, scratch, device);
    if (problem_.is_forward()) call.OfferSequel(Follows::kWholePixels);
    call.ZeroUnreached(phases_);
    if (phases_.empty()) return;
    Pack(call);
    call.ParallelFor(tasks_, workers_, [&](int64_t task, int worker) {
      RunTask(call, task, At(scratch, locals_at_ + worker * local_bytes_));
    });
  }

 private:
  // Over all phases, output x needs the sources from x - before to x - before + extra.
  struct Reach {
    int64_t outputs, before, extra;
  };

  Reach ReachOf(int i) const {
    int64_t outputs = 0, before = INT64_MIN, after = INT64_MIN;
    for (const Correlation& c : phases_) {
      const CorrelationAxis& axis = c.axes[i];
      outputs = std::max(outputs, axis.output);
      before = std::max(before, axis.pad);
      after = std::max(after, (axis.taps - 1) * axis.dilation - axis.pad);
    }
    return {outputs, before, before + after};
  }

  double Cost() const {
    constexpr double kPerRow = 150, kPerTerm = 0.7, kPerPixel = 3, kPerWeight = 3;
    const double vectors = pitch_ / kernels_.lanes * CyclesPerVector(kernels_);
    double row = kPerRow + width_ * (depth_ * CyclesPerStep(kernels_, panels_) + 3 * vectors);
    row *= 1 + 1. * down_.extra / rows_.block;
    for (const Correlation& c : phases_) {
      const double pixel = CeilDiv(channels_, kQuad) * (kPerTerm * c.taps() + kPerPixel);
      row += kPerRow + columns_.block * pixel;
    }
    return row * rows_.block * RoundUp(tasks_, workers_) +
           kPerWeight * workers_ * depth_ * panels_.total;
  }

  // The matrix has a row for each source channel, and a column for each tap and result channel.
  void Pack(const Call& call) const {
    float* const matrix = At<float>(call.scratch(), matrix_at_);
    const DType type = problem_.type;
    if (problem_.is_forward()) {
      for (int64_t tap = 0; tap < problem_.taps(); ++tap) {
        kernels_.gather({call.filter(tap * depth_ * channels_), type, depth_, channels_, channels_,
                         1, matrix + tap * channels_, pitch_, channels_});
      }
    } else {
      kernels_.gather(
          {call.filter(0), type, depth_, 1, panels_.total, depth_, matrix, pitch_, panels_.total});
    }
    for (int64_t i = 0; i < panels_.count(); ++i) {
      kernels_.gather({matrix + panels_[i].begin, DType::kF32, depth_, pitch_, panels_[i].size, 1,
                       At<float>(call.scratch(), 0) + i * depth_ * panels_.block, panels_.block,
                       panels_.block});
    }
    // Going forward, padding is multiplied, which shows if a weight is not finite.
    float* const padding = At<float>(call.scratch(), padding_at_);
    std::fill_n(padding, pitch_, 0.f);
    if (!problem_.is_forward()) return;
    const int64_t origin = 0;
    std::fill_n(matrix, depth_, 0.f);
    MultiplyPixels(call, matrix, &origin, 1, padding);
  }

  void MultiplyPixels(const Call& call, const void* from, const int64_t* sources, int64_t pixels,
                      float* to) const {
    Product product{static_cast<const char*>(from), sources, kOneSegment, 1, depth_};
    product.b = At(call.scratch(), 0);
    product.b_step = panels_.block;
    product.panel_bytes = depth_ * panels_.block * sizeof(float);
    product.sums = At(to, 0);
    product.sums_step = pitch_;
    // The next row's pixels, if the rows are whole.
    product.prefetch = product.a + pixels * depth_ * sizeof(float);
    product.prefetch_step =
        CeilDiv(sizeof(float) * TileRows(kernels_, panels_.block), panels_.count());
    Multiply(kernels_, product, pixels, panels_.total, panels_.block);
  }

  // Of a row of the source, either of which may be padding.
  void MultiplyRow(const Call& call, int64_t image, int64_t row, Range columns, char* local,
                   float* to) const {
    const Correlation& c = phases_[0];
    const bool inside = row >= 0 && row < c.axes[1].input;
    const int64_t low = std::clamp<int64_t>(-columns.begin, 0, columns.size);
    const int64_t high =
        inside ? std::clamp(c.axes[2].input - columns.begin, low, columns.size) : low;
    for (const Range padded : {Range{0, low}, Range{high, columns.size - high}}) {
      for (int64_t x = padded.begin; x < padded.end(); ++x)
        std::copy_n(At<float>(call.scratch(), padding_at_), pitch_, to + x * pitch_);
    }
    if (high == low) return;
    const void* from = call.input(image * c.input_image_step +
                                  (row * c.axes[2].input + columns.begin + low) * depth_);
    if (problem_.type != DType::kF32) {
      kernels_.gather({from, problem_.type, high - low, depth_, depth_, 1, local + widened_at_,
                       depth_, depth_});
      from = local + widened_at_;
    }
    MultiplyPixels(call, from, At<int64_t>(local, tables_at_), high - low, to + low * pitch_);
  }

  // The ring starts with what the block's first row needs.
  void FinishRow(const Call& call, const Correlation& c, const PixelBlock& block, int64_t row,
                 char* local) const {
    const CorrelationAxis &height = c.axes[1], &width = c.axes[2];
    const int64_t pixels = std::min(block.columns.size, width.output - block.columns.begin);
    if (row >= height.output || pixels <= 0) return;
    int64_t* const targets = At<int64_t>(local, tables_at_) + width_;
    int64_t* const offsets = targets + width_;
    // A tap's place in the filter is its first column times the depth.
    const int64_t column_step = width.filter_step / depth_;
    for (int64_t y = 0; y < height.taps; ++y) {
      const int64_t source =
          row - block.rows.begin + down_.before - height.pad + y * height.dilation;
      const int64_t first =
          (source % (down_.extra + 1) * width_ + across_.before - width.pad) * pitch_ +
          (c.filter_origin + y * height.filter_step) / depth_;
      for (int64_t x = 0; x < width.taps; ++x)
        offsets[y * width.taps + x] = first + x * (width.dilation * pitch_ + column_step);
    }
    const int64_t step = RoundUp(channels_, kQuad), taps = c.taps();
    for (int64_t k = 0; k < channels_; k += kQuad) {
      const float* const from = At<float>(local, 0) + k;
      float* const to = At<float>(local, sums_at_) + k;
      // The last block moves back, or in a short row runs into the spare pixels.
      for (int64_t next = 0; next < pixels; next += kPixelsAtOnce) {
        const int64_t x = std::clamp<int64_t>(pixels - kPixelsAtOnce, 0, next);
        AddUp(from + x * pitch_, pitch_, offsets, taps, to + x * step, step);
      }
    }
    const int64_t first = c.OutputOffset(block.planes.begin, row, block.columns.begin);
    for (int64_t x = 0, apart = width.output_step; x < pixels; ++x) targets[x] = first + x * apart;
    call.Store(local + sums_at_, step, pixels, targets, {0, channels_});
  }

  void RunTask(const Call& call, int64_t task, char* local) const {
    const int64_t image = task / columns_.count() / rows_.count();
    const PixelBlock block = {{image, 1},
                              rows_[task / columns_.count() % rows_.count()],
                              columns_[task % columns_.count()]};
    for (int64_t x = 0; x < width_; ++x)
      At<int64_t>(local, tables_at_)[x] = x * depth_ * sizeof(float);
    const Range columns = {block.columns.begin - across_.before,
                           block.columns.size + across_.extra};
    for (int64_t i = 0; i < block.rows.size + down_.extra; ++i) {
      MultiplyRow(call, image, block.rows.begin - down_.before + i, columns, local,
                  At<float>(local, 0) + i % (down_.extra + 1) * width_ * pitch_);
      if (i < down_.extra) continue;
      for (const Correlation& c : phases_)
        FinishRow(call, c, block, block.rows.begin + i - down_.extra, local);
    }
    call.Follow(phases_[0], block, {0, channels_});
  }

  const Problem problem_;
  const std::vector<Correlation> phases_;
  const ProductKernels& kernels_;
  const int64_t depth_, channels_;  // Of the source, and of the result.
  const Split panels_;
  const int64_t pitch_;  // Between the products of two pixels.
  const int workers_;
  Reach down_, across_;
  Split rows_, columns_;
  int64_t tasks_, width_;                                     // The pixels in a row of the ring.
  int64_t padding_at_, matrix_at_, locals_at_, local_bytes_;  // The panels come first.
  int64_t widened_at_, sums_at_, tables_at_;  // In a worker's part, which starts with the ring.
};

class ByTapsAlgorithm : public Algorithm {
 public:
  using Algorithm::Algorithm;

  std::string Refusal(const Problem& problem, const Resources&) const override {
    if (problem.kind == Kind::kBackwardFilter || !ComputesInFloat32(problem.type) ||
        problem.groups > 1 || problem.rank > 2)
      return "takes no filter gradient, float64, integers, groups or third dimension";
    if (problem.is_forward() && std::max(problem.axes[1].stride, problem.axes[2].stride) > 1)
      return "takes a stride only in an input gradient";
    const int64_t channels = problem.result().sizes[4], taps = problem.taps();
    if (taps == 1 || channels >= kMaxLanes)
      return Concat("takes several taps, and a result of fewer than ", kMaxLanes, " channels");
    if (std::max(taps * channels, problem.sum_length() / taps) > kLongestSide)
      return Concat("takes a matrix of at most ", kLongestSide, " rows and columns");
    return "";
  }

  std::unique_ptr<Executable> Compile(const Problem& problem,
                                      const Resources& resources) const override {
    return std::make_unique<ByTaps>(problem, resources);
  }
};

}  // namespace

std::shared_ptr<const Algorithm> GemmByTaps() {
  Algorithm::Traits traits{"gemm_by_taps"};
  traits.layout = Layout::kChannelsLast;
  return std::make_shared<ByTapsAlgorithm>(traits);
}

}  // namespace convxla::cpu
