#include "ops/cpu/direct/direct_job.h"

#include <cstring>
#include <utility>

#include "ops/cpu/instruction_set.h"
#include "ops/cpu/product.h"

namespace convxla::cpu {
namespace {

// Enough that a panel, once fetched, is used many times.
constexpr int64_t kBlockPixels = 384;
// A filter is packed by the tasks when they would each read all of it for no more pixels than this.
constexpr int64_t kFewPixels = 512;
constexpr int64_t kMaxSharedFilterBytes = 64 << 20;
// Tasks for each worker, so that one that falls behind holds nobody up for long.
constexpr int kTasksPerWorker = 6;

// A smaller result is likely to be in some cache, and requesting it ahead only takes time.
constexpr int64_t kCachedResultBytes = 4 << 20;
// A loop over fewer elements than this costs more than looking each of them up.
constexpr int64_t kShortestSegment = 8;
constexpr int64_t kLongSweep = 512;  // Steps of a sum, over all of a task's panels.
// Short sums go to the kernels for so many rows at a time, to spread the cost of a call.
constexpr int64_t kMostRowsAtOnce = 2 * kRowsOfAllTiles;

}  // namespace

DirectJob::DirectJob(const Problem& problem, const Correlation& c, const Resources& resources,
                     const ProductKernels* kernels, bool second_tile)
    : c_(c),
      kernels_(*kernels),
      workers_(resources.threads),
      narrow_(ComputesInFloat32(problem.type) && !kernels_.pack &&
              c.out_channels <= kMaxDotColumns && c.out_channels < kernels_.lanes &&
              c.in_channels * c.axes[2].taps > kernels_.lanes / 2) {
  const int64_t bytes = kernels_.element_bytes;
  panels_ = narrow_ ? Split{c.out_channels, kMaxDotColumns}
                    : Panels(c.out_channels, kernels_, second_tile);
  if (!narrow_) {
    const int64_t most_blocks = c.groups * CeilDiv(c.pixels(), kRowsOfAllTiles);
    panels_ = AtLeast(workers_ / most_blocks, panels_, kernels_);
  }
  // Wide enough panels are assumed, so that a narrow one does not make the patch deep.
  const int64_t depth =
      CacheBytes() / 3 / (bytes * std::max<int64_t>(panels_.block, 64)) / c.taps();
  channels_ =
      Split::Even(c.in_channels, std::max<int64_t>(depth, 16) * kernels_.channels_per_element, 16);
  channels_.block = std::min(channels_.block, c.in_channels);
  panel_bytes_ = RoundUp(
      (c.taps() * Elements(channels_.block) + kernels_.extra_rows) * panels_.block * bytes, 64);
  ChooseTasks(problem, resources);

  table_entries_ = RoundUp(blocks_[0].pixels(), kDotRows);
  const int64_t run_columns = panel_runs_.block * panels_.block;
  sums_step_ = narrow_ ? kMaxDotColumns : SpreadPitch(run_columns);
  result_lead_ = StreamedBytes(problem) > kCachedResultBytes
                     ? 2 * TileRows(kernels_, panels_.block) * c.axes[2].output_step
                     : 0;
  ScratchLayout local;
  patch_at_ = local.Add(patch_.elements(), bytes);
  sums_at_ = local.Add(channels_.count() > 1 ? table_entries_ : kMostRowsAtOnce + kMaxTileRows,
                       sums_step_, bytes);
  panels_at_ = local.Add(shared_filter_ ? 0 : panel_runs_.block, panel_bytes_);
  tables_at_ = local.Add(2 * table_entries_ + c.taps() * kShortestSegment, sizeof(int64_t));
  local_bytes_ = local.bytes();

  const double packing = 6. * c.groups * c.taps() * Elements(c.in_channels) *
                         CeilDiv(c.out_channels, kernels_.lanes) * CyclesPerVector(kernels_);
  needs_ = {Cost(), ScratchLayout::Of(workers_, local_bytes_)};
  needs_.follows = c.groups * panel_runs_.count() == 1 ? Follows::kWholePixels : Follows::kParts;
  if (shared_filter_) {
    needs_.prepared_bytes =
        ScratchLayout::Of(c.groups, channels_.count(), panels_.count(), panel_bytes_);
    needs_.prepare_cost = packing;
  } else {
    needs_.cost += packing * blocks_.count();
  }
}

void DirectJob::ChooseTasks(const Problem& problem, const Resources& resources) {
  const int64_t bytes = kernels_.element_bytes, budget = CacheBytes() / 3;
  const double filter_bytes = 1. * c_.groups * channels_.count() * panels_.count() * panel_bytes_;
  const bool few_pixels = c_.pixels() <= kFewPixels && c_.groups * panels_.count() >= workers_ &&
                          filter_bytes > budget / 2;
  shared_filter_ = resources.kept_filter || (!few_pixels && filter_bytes <= kMaxSharedFilterBytes);

  // Cutting the pixels has the filter read more often, and cutting the panels the input. The filter
  // is the likelier to come from memory, and a task that packs it had better not share it.
  const int64_t wanted_tasks = workers_ > 1 ? CeilDiv(workers_ * kTasksPerWorker, c_.groups) : 1;
  int64_t run = std::clamp<int64_t>(budget / panel_bytes_, 1, panels_.count());
  int64_t pixels = std::min(c_.pixels(), few_pixels ? kFewPixels : kBlockPixels);
  const int64_t least_pixels = std::min<int64_t>(pixels, kRowsOfAllTiles);
  while (CeilDiv(c_.pixels(), pixels) * CeilDiv(panels_.count(), run) < wanted_tasks) {
    const bool cut_panels =
        few_pixels || pixels < 2 * least_pixels || run * panels_.block > pixels / 2;
    if (run > 1 && cut_panels) {
      run = CeilDiv(run, 2);
    } else if (pixels >= 2 * least_pixels && (shared_filter_ || panels_.count() < 2 * workers_)) {
      pixels = CeilDiv(pixels, 2);
    } else {
      break;
    }
  }
  panel_runs_ = Split::Even(panels_.count(), run);
  const bool in_place = Patch::CanBeInPlace(c_, kernels_, problem.type) &&
                        (c_.taps() == 1 || (c_.groups == 1 && channels_.count() == 1));
  for (;; pixels /= 2) {
    blocks_ = PixelBlocks(c_, pixels);
    patch_ =
        Patch(c_, kernels_, blocks_[0], Elements(channels_.block), in_place && !c_.reads_padding());
    if (patch_.elements() * bytes <= CacheBytes() / 2 || pixels <= 2 * kRowsOfAllTiles) break;
  }
  if (in_place && c_.reads_padding())
    inner_patch_.emplace(c_, kernels_, blocks_[0], c_.in_channels, true);
}

std::string DirectJob::layout() const {
  return Concat("direct ", kernels_.channels_per_element, " ", narrow_, " ", panels_.block, " ",
                channels_.block);
}

double DirectJob::Cost() const {
  const double lanes = kernels_.lanes, per_vector = CyclesPerVector(kernels_);
  const double depth = 1. * c_.taps() * Elements(c_.in_channels);
  const double vectors = CeilDiv(c_.out_channels, kernels_.lanes);
  const double products =
      narrow_ ? ((depth / lanes + c_.taps() / c_.axes[2].taps) * (c_.out_channels + 1) + 20) *
                    per_vector
              : depth * CyclesPerStep(kernels_, panels_) + 4 * vectors * per_vector;
  const double copies =
      3. * c_.axes[1].stride * c_.axes[2].stride * CeilDiv(c_.in_channels, kernels_.lanes);
  const double cycles = 1. * c_.pixels() * c_.groups * (products + copies * per_vector);
  const double filter_bytes = c_.groups * depth * vectors * lanes * kernels_.element_bytes;
  return WithFilterFromMemory(cycles, filter_bytes > CacheBytes() ? filter_bytes : 0) *
         Imbalance(tasks(), workers_);
}

void DirectJob::PackPanel(const Call& call, int64_t group, Range channels, Range columns,
                          char* to) const {
  const int64_t bytes = kernels_.element_bytes, depth = Elements(channels.size);
  char* const extra_row = to;
  if (kernels_.extra_rows) {
    std::memset(extra_row, 0, panels_.block * bytes);
    to += panels_.block * bytes;
  }
  for (int64_t tap = 0; tap < c_.taps(); ++tap) {
    const void* from = call.filter(c_.FilterOffset(group, tap, channels.begin, columns.begin));
    if (narrow_) {
      kernels_.gather({from, call.problem().type, columns.size, c_.filter_out_step, channels.size,
                       c_.filter_in_step, to + tap * depth * bytes, c_.taps() * depth,
                       channels.size});
      continue;
    }
    PackRows(kernels_,
             {from, call.problem().type, channels.size, c_.filter_in_step, columns.size,
              c_.filter_out_step, to + tap * depth * panels_.block * bytes, panels_.block,
              panels_.block},
             extra_row);
  }
}

int64_t DirectJob::PanelOffset(int64_t group, int64_t panel, int64_t channel_block) const {
  return ((group * channels_.count() + channel_block) * panels_.count() + panel) * panel_bytes_;
}

int64_t DirectJob::FillTables(const Patch& patch, const PixelBlock& block, const Flaws* flaws,
                              int64_t* sources, int64_t* targets) const {
  const int64_t bytes = kernels_.element_bytes;
  const int64_t source_step = patch.column_step() * bytes, target_step = c_.axes[2].output_step;
  int64_t pixels = 0;
  for (int64_t plane = 0; plane < block.planes.size; ++plane) {
    for (int64_t row = 0; row < block.rows.size; ++row) {
      const int64_t source = patch.RowOffset(block, plane, row) * bytes;
      const int64_t target =
          c_.OutputOffset(block.planes.begin + plane, block.rows.begin + row, block.columns.begin);
      FillEvenly(sources + pixels, block.columns.size, source, source_step);
      FillEvenly(targets + pixels, block.columns.size, target, target_step);
      pixels += block.columns.size;
    }
  }
  if (flaws) {
    for (int64_t i = 0, all = std::exchange(pixels, 0); i < all; ++i) {
      sources[pixels] = sources[i];
      targets[pixels] = targets[i];
      pixels += flaws->Has(targets[i]);
    }
  }
  // The last tile of dot products is a whole one too.
  std::fill(sources + pixels, sources + RoundUp(pixels, kDotRows), sources[0]);
  return pixels;
}

void DirectJob::DescribeSum(const Patch& patch, int64_t depth, int64_t* segments,
                            Product& product) const {
  // Where a row of taps lies contiguous in the patch it is one segment.
  const int64_t joined = patch.width_tap_step() == depth ? c_.axes[2].taps : 1;
  const int64_t run = depth * joined;
  product.length = run < kShortestSegment && joined < c_.taps() && !narrow_ ? 1 : run;
  product.segment_count = c_.taps() * depth / product.length;
  product.segments = segments;
  for (int64_t tap = 0; tap < c_.taps(); tap += joined) {
    const int64_t start = patch.TapOffset(tap);
    for (int64_t i = 0; i < run; i += product.length) *segments++ = start + i;
  }
}

void DirectJob::Sweep(const Call& call, const Patch& patch, Product product, int64_t pixels,
                      Range columns, bool last, Prefetcher& ahead) const {
  const int64_t bytes = kernels_.element_bytes, steps = product.segment_count * product.length;
  const int64_t* const sources = product.row_offsets;
  const int64_t* const targets = product.to.offsets;
  char* const sums = product.sums;
  const bool kernel_stores = last && !narrow_ && call.has_vector_stage();
  product.to.stage = kernel_stores ? &call.stage() : nullptr;
  const int64_t tile_rows = narrow_ ? kDotRows : TileRows(kernels_, panels_.block);
  const int64_t panels = CeilDiv(columns.size, panels_.block);

  // A few pixels stay in the first-level cache while the panels pass, so the result is written in
  // the order of memory. Long sums go a tile at a time, which spreads the requests of `ahead`.
  const bool long_sums = steps * panels > kLongSweep && columns.size % panels_.block == 0;
  const int64_t at_once = narrow_ || !long_sums
                              ? (columns.size % panels_.block ? kRowsOfAllTiles : kMostRowsAtOnce)
                              : tile_rows;
  ahead.Start(CeilDiv(pixels, at_once));
  // Read in place, the input of the tile after next is fetched by the tiles of this one.
  const bool fetches_input = !product.prefetch && patch.in_place();
  const int64_t tile_bytes = tile_rows * patch.column_step() * bytes;
  product.prefetch_step =
      std::min<int64_t>(fetches_input ? CeilDiv(tile_bytes, steps * panels)
                                      : CeilDiv(panels_.block * bytes, CeilDiv(pixels, tile_rows)),
                        64);
  product.result_lead = result_lead_;
  product.to.channel = columns.begin;
  for (int64_t pixel = 0, rows; pixel < pixels; pixel += rows) {
    rows = pixels - pixel < at_once + (narrow_ ? 0 : tile_rows) ? pixels - pixel : at_once;
    product.row_offsets = sources + pixel;
    product.to.offsets = targets + pixel;
    if (channels_.count() > 1) product.sums = sums + pixel * sums_step_ * bytes;
    if (fetches_input) product.prefetch = product.a + sources[pixel] + 2 * tile_bytes;
    ahead.Step();
    if (narrow_) {
      product.tiles = CeilDiv(rows, kDotRows);
      ActiveKernels().dot[c_.out_channels - 1](product);
    } else {
      Multiply(kernels_, product, rows, columns.size, panels_.block);
    }
    if (last && !kernel_stores)
      call.Store(product.sums, sums_step_, rows, targets + pixel, columns);
  }
}

void DirectJob::RunTask(const Call& call, const char* prepared, int64_t task, int worker) const {
  char* const local = At(call.scratch(), worker * local_bytes_);
  const int64_t blocks = blocks_.count(), block_index = task % blocks;
  const int64_t group = task / blocks / panel_runs_.count();
  const PixelBlock block = blocks_[block_index];
  const Range run = panel_runs_[task / blocks % panel_runs_.count()];
  const int64_t first_column = run.begin * panels_.block;
  const Range columns = {group * c_.out_channels + first_column,
                         panels_[run.end() - 1].end() - first_column};
  int64_t* const sources = At<int64_t>(local, tables_at_);
  int64_t* const targets = sources + table_entries_;
  const Patch& patch = PatchFor(block);
  const int64_t pixels = FillTables(patch, block, call.flaws(), sources, targets);
  if (pixels == 0) return;

  Prefetcher ahead;
  for (int64_t channel_block = 0; channel_block < channels_.count(); ++channel_block) {
    const Range channels = channels_[channel_block];
    const int64_t depth = Elements(channels.size);
    Product product{};
    product.a = patch.Fill(call, block, {group * c_.in_channels + channels.begin, channels.size},
                           local + patch_at_);
    product.row_offsets = sources;
    DescribeSum(patch, depth, targets + table_entries_, product);
    char* const own_panels = local + panels_at_;
    for (int64_t i = 0; !prepared && i < run.size; ++i)
      PackPanel(call, group, channels, panels_[run.begin + i], own_panels + i * panel_bytes_);
    product.b = prepared ? prepared + PanelOffset(group, run.begin, channel_block) : own_panels;
    product.b_step = narrow_ ? c_.taps() * depth : panels_.block;
    product.panel_bytes = panel_bytes_;
    product.sums = local + sums_at_;
    product.sums_step = sums_step_;
    product.accumulate = channel_block > 0;
    product.to.offsets = targets;

    // What comes next, in this task or in the one after it.
    const bool last = channel_block + 1 == channels_.count();
    const int64_t next_channels = last ? 0 : channel_block + 1;
    const int64_t next_block = last ? (block_index + 1) % blocks : block_index;
    const int64_t next_panel = last && next_block == 0 ? run.end() : run.begin;
    const bool new_panels =
        next_panel < panels_.count() && (next_panel != run.begin || channels_.count() > 1);
    ahead.Clear();
    if (new_panels && !prepared) {
      const int64_t first = next_panel * panels_.block;
      ahead.AddFilter(call, c_, group, channels_[next_channels],
                      {first, std::min(run.size * panels_.block, c_.out_channels - first)});
    } else if (!patch.in_place() && blocks > 1) {
      ahead.AddInput(call, c_, blocks_[next_block], channels_[next_channels]);
    }
    // Over more blocks a run of panels is fetched seldom, and the input has more need of the
    // stream.
    if (new_panels && prepared && (blocks <= 2 || !patch.in_place()))
      product.prefetch = prepared + PanelOffset(group, next_panel, next_channels);
    Sweep(call, patch, product, pixels, columns, last, ahead);
  }
  call.Follow(c_, block, columns);
}

void DirectJob::Prepare(const Call& call, char* prepared) const {
  const int64_t count = c_.groups * channels_.count() * panels_.count();
  const int workers = WorkersToPrepare(needs_, workers_);
  call.ParallelFor(count, workers, [&](int64_t task, int) {
    const int64_t panel = task % panels_.count(),
                  block = task / panels_.count() % channels_.count();
    const int64_t group = task / panels_.count() / channels_.count();
    PackPanel(call, group, channels_[block], panels_[panel],
              prepared + PanelOffset(group, panel, block));
  });
}

}  // namespace convxla::cpu
