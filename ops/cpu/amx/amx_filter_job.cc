#include "ops/cpu/amx/amx_filter_job.h"

#include "ops/cpu/amx/costs.h"
#include "ops/cpu/amx/stretches.h"
#include "ops/cpu/reduction.h"

namespace convxla::cpu {
namespace {

// Steps in a block of pixels. Its sums are stored and added once.
constexpr int64_t kBlockSteps = 16, kSplitBlockSteps = 6;
constexpr int64_t kTilesAtOnce = 4;
// Beside the products of so many pixels, adding up one more part hardly shows.
constexpr int64_t kPixelsOfCheapPart = 2048;
// Of one part of one tile.
constexpr double kPairingCost = 130, kTransposingCost = 220;

struct RowTables {
  Strip strips[kTilesAtOnce / 2];
  int64_t targets[kTilesAtOnce * kAmxSide];
  uint8_t rows[kTilesAtOnce * kAmxSide];
};

// Lists offset_of(plane, row) + column * step for the block's pixels.
template <class OffsetOf>
void ListPixels(const PixelBlock& block, int64_t step, int64_t* offsets, OffsetOf offset_of) {
  for (int64_t plane = 0; plane < block.planes.size; ++plane) {
    for (int64_t row = 0; row < block.rows.size; ++row) {
      const int64_t first = offset_of(plane, row);
      for (int64_t x = 0; x < block.columns.size; ++x) *offsets++ = first + x * step;
    }
  }
}

}  // namespace

AmxFilterJob::AmxFilterJob(const Problem& problem, const Correlation& c, const Resources& resources,
                           const AmxKernels* kernels)
    : c_(c),
      kernels_(*kernels),
      patch_packing_(kernels->parts > 1 ? static_cast<const Packing&>(ActiveKernels().f32)
                                        : *kernels),
      workers_(resources.threads),
      sums_(problem, c, /*lanes=*/4),
      blocks_(c, (kernels->parts > 1 ? kSplitBlockSteps : kBlockSteps) * kAmxBlock, kAmxBlock),
      pairs_(RoundUp(blocks_[0].pixels(), kAmxBlock) / 2) {
  // The input is transposed once for each block of columns, and the gradient paired once for each
  // block of channels. The panels and the sums each have a quarter of the cache.
  const int64_t budget = CacheBytes() / 4 / kAmxElementBytes;
  const auto cut = [](int64_t total, int64_t most) {
    Split split = Split::Even(total, std::clamp<int64_t>(most, kAmxBlock, 512), kAmxBlock);
    split.block = std::min(split.block, total);
    return split;
  };
  columns_ = cut(c.out_channels, budget / (kernels_.parts * pairs_));
  channels_ = cut(c.in_channels, budget / (c.taps() * columns_.block));
  const int64_t most_parts = std::max<int64_t>(c.pixels() / kPixelsOfCheapPart, 1);
  const auto tasks = [&] { return c.groups * channels_.count() * columns_.count(); };
  while (workers_ > 1 && tasks() * most_parts < 3 * workers_) {
    const bool is_tall =
        channels_.block > kAmxBlock && 2 * channels_.block * c.taps() > columns_.block;
    Split& finer = is_tall ? channels_ : columns_;
    if (finer.block <= kAmxBlock) break;
    finer = cut(finer.total, finer.block / 2);
  }
  parts_ =
      Split::Into(blocks_.count(), ReductionParts(blocks_.count(), tasks(), workers_, most_parts));

  const int64_t elements = CeilDiv(channels_.block, patch_packing_.channels_per_element);
  const bool in_place = Patch::CanBeInPlace(c, patch_packing_, problem.type) &&
                        !c.reads_padding() && (c.taps() == 1 || c.groups * channels_.count() == 1);
  patch_ = Patch(c, patch_packing_, blocks_[0], elements, in_place);
  tap_values_ = elements * patch_packing_.channels_per_element;
  joined_ = channels_.count() == 1 && patch_.width_tap_step() == elements ? c.axes[2].taps : 1;

  ScratchLayout local;
  patch_at_ = local.Add(patch_.elements(), kAmxElementBytes);
  panels_at_ =
      local.Add(kernels_.parts, pairs_, RoundUp(columns_.block, kAmxBlock), kAmxElementBytes);
  paired_at_ = local.Add(kernels_.parts, pairs_, kAmxSide, kAmxElementBytes);
  transposed_at_ =
      local.Add(kernels_.parts, kTilesAtOnce * kAmxSide, SpreadPitch(pairs_), kAmxElementBytes);
  offsets_at_ = local.Add(blocks_[0].pixels(), sizeof(int64_t));
  steps_at_ = local.Add(pairs_ / kAmxSide, sizeof(int64_t));
  tables_at_ = local.Add(sizeof(RowTables));
  local_bytes_ = local.bytes();
  ScratchLayout scratch;
  scratch.Add(blocks_.count() > 1 ? sums_.Bytes(parts_.count()) : 0);
  locals_at_ = scratch.Add(workers_, local_bytes_);
  needs_ = {Cost() * Imbalance(tasks() * parts_.count(), workers_), scratch.bytes()};
}

double AmxFilterJob::Cost() const {
  const int64_t steps = pairs_ / kAmxSide, across = CeilDiv(columns_.block, kAmxSide);
  const double packing = (tiles() + across) * kPairingCost + tiles() * kTransposingCost;
  const double block =
      CostOfTiles(kernels_, tiles(), across, steps) + kernels_.parts * steps * packing;
  const double blocks = 1. * c_.pixels() / blocks_[0].pixels();
  return c_.groups * channels_.count() * columns_.count() * blocks * block;
}

AmxFilterJob::Rows AmxFilterJob::RowsOf(int64_t tile) const {
  const Split values{joined_ * tap_values_, kAmxSide};
  return {tile / values.count() * joined_, values[tile % values.count()]};
}

AmxProduct AmxFilterJob::PackGradient(const Call& call, const PixelBlock& block, Range columns,
                                      char* local) const {
  int64_t* const offsets = At<int64_t>(local, offsets_at_);
  ListPixels(block, c_.axes[2].output_step, offsets, [&](int64_t plane, int64_t row) {
    return c_.OutputOffset(block.planes.begin + plane, block.rows.begin + row, block.columns.begin);
  });
  AmxProduct product{};
  int64_t* const steps = At<int64_t>(local, steps_at_);
  product.steps = steps;
  product.step_count = CeilDiv(block.pixels(), kAmxBlock);
  product.depth = kAmxSide;
  for (int64_t i = 0; i < product.step_count; ++i) steps[i] = i * kAmxSide * kAmxElementBytes;
  const int64_t rows = product.step_count * kAmxSide, part = rows * kAmxBlock;
  product.b = local + panels_at_;
  product.b_part_bytes = part * kAmxElementBytes;
  const Split halves{columns.size, kAmxSide};
  for (int64_t i = 0; i < halves.count(); ++i) {
    uint32_t* const to =
        At<uint32_t>(local, panels_at_) + i / 2 * kernels_.parts * part + i % 2 * part / 2;
    kernels_.pair({call.output(columns.begin + halves[i].begin), offsets, block.pixels(),
                   halves[i].size, to, rows, part});
  }
  return product;
}

void AmxFilterJob::TransposeInput(const char* patch, int64_t pixels, Range channels, Range tiles,
                                  int64_t pitch, char* local, AmxProduct& product) const {
  const int64_t pairs = product.step_count * kAmxSide, row_pitch = SpreadPitch(pairs);
  const int64_t part_pitch = kTilesAtOnce * kAmxSide * row_pitch;
  const int64_t value_bytes = kAmxElementBytes / patch_packing_.channels_per_element;
  uint32_t* const paired = At<uint32_t>(local, paired_at_);
  RowTables& tables = *At<RowTables>(local, tables_at_);
  product.strip_count = 0;
  for (int64_t i = 0, used = 0, count = 0; i < tiles.size; ++i) {
    auto [tap, values] = RowsOf(tiles.begin + i);
    if (joined_ == 1) values.size = std::min(values.size, channels.size - values.begin);
    if (values.size <= 0) continue;
    kernels_.pair({patch + patch_.TapOffset(tap) * kAmxElementBytes + values.begin * value_bytes,
                   At<int64_t>(local, offsets_at_), pixels, values.size, paired, pairs,
                   pairs * kAmxSide});
    const int64_t first = used * kAmxSide * row_pitch;
    for (int part = 0; part < kernels_.parts; ++part) {
      ActiveKernels().f32.gather({paired + part * pairs * kAmxSide, DType::kF32,
                                  RoundUp(values.size, 4), 1, pairs, kAmxSide,
                                  At<uint32_t>(local, transposed_at_) + part * part_pitch + first,
                                  row_pitch, pairs});
    }
    if (used++ % 2 == 0) tables.strips[product.strip_count++] = {};
    Strip& strip = tables.strips[product.strip_count - 1];
    int64_t channel = values.begin % tap_values_;
    tap += values.begin / tap_values_;
    for (int64_t row = 0; row < values.size; ++row, ++channel) {
      if (channel == tap_values_) {
        channel = 0;
        ++tap;
      }
      if (channel >= channels.size) continue;
      tables.rows[count] = strip.tiles * kAmxSide + row;
      tables.targets[count++] = (tap * c_.in_channels + channels.begin + channel) * pitch;
      ++strip.pixels;
    }
    strip.sources[strip.tiles++] = first * kAmxElementBytes;
  }
  product.a = local + transposed_at_;
  product.a_stride = row_pitch * kAmxElementBytes;
  product.a_part_bytes = part_pitch * kAmxElementBytes;
  product.strips = tables.strips;
  product.rows = tables.rows;
  product.to.offsets = tables.targets;
}

void AmxFilterJob::RunTask(const Call& call, int64_t task, char* local) const {
  const Range channels = channels_[task % channels_.count()];
  const Range columns = columns_[(task /= channels_.count()) % columns_.count()];
  const int64_t group = (task /= columns_.count()) % c_.groups, part = task / c_.groups;
  const Range inputs = {group * c_.in_channels + channels.begin, channels.size};
  const Range outputs = {group * c_.out_channels + columns.begin, columns.size};
  // A single block's sums are the result. Otherwise the output step adds them to the earlier ones.
  const bool is_final = blocks_.count() == 1;
  OutputStage stage = call.stage();
  if (!is_final) {
    stage.data = sums_.Of(call, part, group);
    stage.type = stage.side_type = DType::kF32;
    stage.side_scale = 1;
  }
  const Split sweeps{tiles(), kTilesAtOnce};
  const int64_t per_element = patch_packing_.channels_per_element;
  for (int64_t b = parts_[part].begin; b < parts_[part].end(); ++b) {
    const PixelBlock block = blocks_[b];
    AmxProduct product = PackGradient(call, block, outputs, local);
    product.to = {&stage, nullptr, (is_final ? outputs : columns).begin, columns.size};
    const char* const patch = patch_.Fill(call, block, inputs, local + patch_at_);
    ListPixels(block, patch_.column_step() * per_element, At<int64_t>(local, offsets_at_),
               [&](int64_t plane, int64_t row) {
                 return patch_.RowOffset(block, plane, row) * per_element;
               });
    Stretch next_input{}, next_gradient{};
    if (b + 1 < parts_[part].end()) {
      if (channels_.count() == 1) next_input = InputOf(call, c_, blocks_[b + 1]);
      if (columns_.count() == 1) next_gradient = GradientOf(call, c_, blocks_[b + 1]);
    }
    for (int64_t i = 0; i < sweeps.count(); ++i) {
      TransposeInput(patch, block.pixels(), channels, sweeps[i],
                     is_final ? c_.filter_in_step : sums_.pitch(), local, product);
      product.ahead[0] = ShareOf(next_gradient, i, sweeps.count());
      product.ahead[1] = ShareOf(next_input, i, sweeps.count());
      if (product.strip_count > 0 && !kernels_.multiply(product)) call.flaws()->Mark(0);
    }
    stage.plain = false;
    stage.side_input = stage.data;
  }
}

void AmxFilterJob::Run(const Call& call, const char*) const {
  const int64_t tasks = parts_.count() * c_.groups * columns_.count() * channels_.count();
  call.ParallelFor(tasks, workers_, [&](int64_t task, int worker) {
    RunTask(call, task, At(call.scratch(), locals_at_ + worker * local_bytes_));
  });
  if (blocks_.count() > 1) sums_.Finish(call, parts_.count(), workers_);
}

}  // namespace convxla::cpu
