#include "ops/cpu/amx/amx_job.h"

#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "ops/cpu/amx/costs.h"
#include "ops/cpu/amx/stretches.h"
#include "ops/cpu/product.h"

namespace convxla::cpu {
namespace {

constexpr int64_t kMostBlockPixels = 1024;
// The panels that a strip passes before the next strip begins. The next ones are fetched meanwhile.
constexpr int64_t kBytesAtOnce = 96 << 10;

constexpr double kCopyCost = 4;  // Of 16 elements of one part.
constexpr double kTaskCost = 4000;

// The most elements, up to a tile's, that divide a stretch of the sum evenly.
int64_t DepthFor(int64_t length) {
  int64_t depth = kAmxSide;
  while (length % depth) --depth;
  return depth;
}

}  // namespace

AmxJob::AmxJob(const Problem& problem, const Correlation& c, const Resources& resources,
               const AmxKernels* kernels)
    : c_(c),
      kernels_(*kernels),
      workers_(resources.threads),
      panels_{c.out_channels, kAmxBlock},
      elements_(CeilDiv(c.in_channels, kernels_.channels_per_element)) {
  ChooseSteps(problem);
  cut_ = BestCut(problem);
  panels_at_once_ = Split::Even(cut_.runs.block, kBytesAtOnce / panel_bytes()).block;
  result_lead_ = StreamedBytes(problem) > CacheBytes() / 2 ? kAmxBlock * c.axes[2].output_step : 0;

  const int64_t pixels = cut_.blocks[0].pixels();
  ScratchLayout local;
  // The last tile may read on past the patch.
  patch_at_ = local.Add(cut_.patch.in_place() ? 0
                                              : 1. * kernels_.parts * cut_.patch.part_pitch() +
                                                    1. * kAmxSide * cut_.patch.column_step(),
                        kAmxElementBytes);
  strips_at_ = local.Add(pixels, sizeof(Strip));
  targets_at_ = local.Add(pixels, sizeof(int64_t));
  rows_at_ = local.Add(pixels);
  steps_at_ = local.Add(step_count(), sizeof(int64_t));
  local_bytes_ = local.bytes();

  const int64_t filter_bytes = ScratchLayout::Of(c.groups, panels_.count(), panel_bytes());
  needs_ = {workers_ * cut_.cost, ScratchLayout::Of(workers_, local_bytes_), filter_bytes,
            8. * filter_bytes / 64,
            c.groups * cut_.runs.count() == 1 ? Follows::kWholePixels : Follows::kParts};
}

// None of this depends on the threads, so neither do the bits of the result.
void AmxJob::ChooseSteps(const Problem& problem) {
  const CorrelationAxis& width = c_.axes[2];
  joined_ = width.dilation == 1 ? width.taps : 1;
  const auto steps = [&](int64_t pitch) { return pitch * joined_ / DepthFor(pitch * joined_); };
  // Of equals, whole cache lines are best.
  pitch_ = RoundUp(elements_, kAmxSide);
  for (int64_t pitch = elements_, end = pitch_; pitch < end; ++pitch) {
    if (steps(pitch) < steps(pitch_)) pitch_ = pitch;
  }
  // A tile that would run past the input's end moves back, which takes room before it.
  double reach = 2. * kAmxSide * width.stride * width.input_step;
  for (const CorrelationAxis& axis : c_.axes)
    reach += (axis.taps - 1.) * axis.dilation * axis.input_step;
  const bool has_room = reach <= c_.batch * c_.input_image_step;
  can_be_in_place_ = Patch::CanBeInPlace(c_, kernels_, problem.type) && !c_.reads_padding() &&
                     has_room && (c_.groups == 1 || joined_ == 1) &&
                     3 * steps(elements_) <= 4 * steps(pitch_);
  if (can_be_in_place_) pitch_ = elements_;
  depth_ = DepthFor(pitch_ * joined_);
}

AmxJob::Cut AmxJob::BestCut(const Problem& problem) const {
  Cut best{};
  best.cost = std::numeric_limits<double>::infinity();
  for (int64_t pixels = kMostBlockPixels; pixels >= kAmxBlock; pixels /= 2) {
    // With a stride, a copy may fill the tiles better.
    for (const bool in_place : {false, true}) {
      if (in_place && !can_be_in_place_) continue;
      Cut cut{PixelBlocks(c_, pixels, kAmxBlock)};
      cut.patch = Patch(c_, kernels_, cut.blocks[0], pitch_, in_place);
      const double elements =
          in_place ? cut.blocks[0].pixels() * pitch_ : cut.patch.elements() * kernels_.parts;
      if (elements * kAmxElementBytes > CacheBytes() / 3 && pixels > kAmxBlock) continue;
      for (int64_t runs = 1; runs < 2 * panels_.count() && runs <= 4 * workers_; runs *= 2) {
        cut.runs = Split::Into(panels_.count(), runs);
        cut.cost = Cost(problem, cut);
        if (cut.cost < best.cost) best = cut;
      }
    }
  }
  return best;
}

// Until the last worker is done.
double AmxJob::Cost(const Problem& problem, const Cut& cut) const {
  const PixelBlock block = cut.blocks[0];
  const int64_t step = cut.patch.column_step(), columns = block.columns.size;
  const auto offset = [&](int64_t plane, int64_t row) {
    return cut.patch.RowOffset(block, plane, row) - cut.patch.RowOffset(block, 0, 0);
  };
  // Each row, each plane or only the block starts a new tile, whichever takes the fewest.
  const auto tiles_over = [&](int64_t planes, int64_t rows) {
    const bool is_even =
        (planes == 1 || offset(1, 0) % step == 0) && (rows == 1 || offset(0, 1) % step == 0);
    const int64_t span = offset(planes - 1, rows - 1) / step + columns;
    return is_even ? CeilDiv(span, kAmxSide) * (block.pixels() / (planes * rows * columns))
                   : block.pixels();
  };
  const int64_t tiles = std::min({tiles_over(1, 1), tiles_over(1, block.rows.size),
                                  tiles_over(block.planes.size, block.rows.size)});

  const double products =
      CostOfTiles(kernels_, tiles, CeilDiv(c_.out_channels, kAmxSide), step_count()) /
      cut.runs.count();
  const double copies = cut.patch.elements() / std::min<int64_t>(pitch_, kAmxSide) * kCopyCost;
  const double cycles = products + copies * kernels_.parts + kTaskCost;

  const int64_t tasks = c_.groups * cut.runs.count() * cut.blocks.count();
  const int64_t turns = CeilDiv(tasks, workers_);
  const double run_bytes = 1. * cut.runs.block * panel_bytes();
  const double uses = run_bytes > CacheBytes() / 2 ? 1 : std::min(turns, cut.blocks.count());
  const double input_bytes = 1. * block.pixels() * c_.in_channels * SizeOf(problem.type);
  // Workers are not equally fast, and at the end one waits for part of a task.
  const double waiting = workers_ > 1 ? 0.25 : 0;
  return (turns + waiting) * WithFilterFromMemory(cycles, run_bytes / uses + input_bytes);
}

std::string AmxJob::layout() const { return Concat("amx ", pitch_); }

void AmxJob::Prepare(const Call& call, char* prepared) const {
  const int workers = WorkersToPrepare(needs_, workers_);
  call.ParallelFor(c_.groups * panels_.count(), workers, [&](int64_t task, int) {
    const Range columns = panels_[task % panels_.count()];
    char* const panel = prepared + task * panel_bytes();
    if (pitch_ > elements_) std::memset(panel, 0, panel_bytes());
    const Split halves{columns.size, kAmxSide};
    for (int64_t tap = 0; tap < c_.taps(); ++tap) {
      for (int64_t i = 0; i < halves.count(); ++i) {
        const int64_t from =
            c_.FilterOffset(task / panels_.count(), tap, 0, columns.begin + halves[i].begin);
        char* const to = panel + i * part_bytes() / 2 + tap * pitch_ * kAmxSide * kAmxElementBytes;
        PackRows(kernels_, {call.filter(from), call.problem().type, c_.in_channels,
                            c_.filter_in_step, halves[i].size, c_.filter_out_step, to, kAmxSide,
                            kAmxSide, 0, part_bytes() / kAmxElementBytes});
      }
    }
  });
}

void AmxJob::DescribeRows(const PixelBlock& block, char* local, AmxProduct& product) const {
  const Patch& patch = cut_.patch;
  const int64_t step = patch.column_step(), target_step = c_.axes[2].output_step;
  // In place, no row may lie beyond the last window that the input has room for.
  const int64_t last_start = patch.in_place()
                                 ? c_.batch * c_.input_image_step / kernels_.channels_per_element -
                                       c_.groups * elements_ - patch.TapOffset(c_.taps() - 1) -
                                       (kAmxSide - 1) * step
                                 : std::numeric_limits<int64_t>::max();
  Strip* const strips = At<Strip>(local, strips_at_);
  int64_t* const targets = At<int64_t>(local, targets_at_);
  uint8_t* const rows = At<uint8_t>(local, rows_at_);
  int64_t tiles = 0, pixels = 0, start = 0;
  for (int64_t plane = 0; plane < block.planes.size; ++plane) {
    for (int64_t y = 0; y < block.rows.size; ++y) {
      int64_t source = patch.RowOffset(block, plane, y);
      int64_t target =
          c_.OutputOffset(block.planes.begin + plane, block.rows.begin + y, block.columns.begin);
      const bool runs_on = tiles > 0 && source >= start && (source - start) % step == 0;
      int64_t row = runs_on ? (source - start) / step : kAmxSide;
      for (int64_t left = block.columns.size; left > 0;) {
        if (row >= kAmxSide) {
          row = source > last_start ? CeilDiv(source - last_start, step) : 0;
          start = source - row * step;
          Strip& strip = strips[tiles / 2];
          if (tiles % 2 == 0) strip = {};
          strip.sources[strip.tiles++] = start * kAmxElementBytes;
          ++tiles;
        }
        const int64_t count = std::min(left, kAmxSide - row);
        const int64_t first = (tiles - 1) % 2 * kAmxSide + row;
        for (int64_t i = 0; i < count; ++i, ++pixels) {
          rows[pixels] = first + i;
          targets[pixels] = std::exchange(target, target + target_step);
        }
        strips[(tiles - 1) / 2].pixels += count;
        source += count * step;
        row += count;
        left -= count;
      }
    }
  }
  product.a_stride = step * kAmxElementBytes;
  product.strips = strips;
  product.strip_count = CeilDiv(tiles, 2);
  product.rows = rows;
  product.to.offsets = targets;
}

void AmxJob::DescribeSum(char* local, AmxProduct& product) const {
  int64_t* steps = At<int64_t>(local, steps_at_);
  product.steps = steps;
  product.step_count = step_count();
  product.depth = depth_;
  for (int64_t tap = 0; tap < c_.taps(); tap += joined_) {
    const int64_t start = cut_.patch.TapOffset(tap);
    for (int64_t i = 0; i < joined_ * pitch_; i += depth_)
      *steps++ = (start + i) * kAmxElementBytes;
  }
}

void AmxJob::RunTask(const Call& call, const char* prepared, int64_t task, int worker) const {
  char* const local = At(call.scratch(), worker * local_bytes_);
  const int64_t blocks = cut_.blocks.count(), block_index = task % blocks;
  const int64_t group = task / blocks / cut_.runs.count();
  const PixelBlock block = cut_.blocks[block_index];
  const Range run = cut_.runs[task / blocks % cut_.runs.count()];
  const int64_t first_channel = group * c_.out_channels;

  AmxProduct product{};
  product.a_part_bytes = cut_.patch.part_pitch() * kAmxElementBytes;
  if (pitch_ > elements_) std::memset(local + patch_at_, 0, kernels_.parts * product.a_part_bytes);
  product.a =
      cut_.patch.Fill(call, block, {group * c_.in_channels, c_.in_channels}, local + patch_at_);
  DescribeRows(block, local, product);
  DescribeSum(local, product);
  product.b_part_bytes = part_bytes();
  product.to.stage = &call.stage();
  product.result_lead = result_lead_;

  const bool is_last_block = block_index + 1 == blocks;
  const Stretch next_input =
      is_last_block ? Stretch{} : InputOf(call, c_, cut_.blocks[block_index + 1]);
  const bool run_stays = run.size * panel_bytes() <= CacheBytes() / 2;
  const Split sweeps{run.size, panels_at_once_};
  bool is_sound = true;
  for (int64_t i = 0; i < sweeps.count(); ++i) {
    const Range own = {run.begin + sweeps[i].begin, sweeps[i].size};
    const auto offset_of = [&](int64_t panel) {
      return (group * panels_.count() + panel) * panel_bytes();
    };
    product.b = prepared + offset_of(own.begin);
    product.to.channel = first_channel + panels_[own.begin].begin;
    product.to.channels = panels_[own.end() - 1].end() - panels_[own.begin].begin;
    const bool starts_again = own.end() == run.end() && !is_last_block;
    const int64_t next = offset_of(starts_again ? run.begin : own.end());
    const int64_t next_bytes =
        std::min(panels_at_once_ * panel_bytes(), needs_.prepared_bytes - next);
    product.ahead[0] = {prepared + next, starts_again && run_stays ? 0 : next_bytes};
    product.ahead[1] = ShareOf(next_input, i, sweeps.count());
    is_sound &= kernels_.multiply(product);
  }
  const int64_t first = panels_[run.begin].begin;
  const Range columns = {first_channel + first, panels_[run.end() - 1].end() - first};
  // Every epilogue keeps NaN.
  for (int64_t i = 0; !is_sound && i < block.pixels(); ++i) {
    const float* const pixel = static_cast<const float*>(call.stage().data) + product.to.offsets[i];
    if (std::any_of(pixel + columns.begin, pixel + columns.end(),
                    [](float x) { return std::isnan(x); }))
      call.flaws()->Mark(product.to.offsets[i]);
  }
  call.Follow(c_, block, columns);
}

}  // namespace convxla::cpu
