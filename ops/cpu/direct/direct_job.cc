#include "ops/cpu/direct/direct_job.h"

#include <cstring>

#include "ops/cpu/instruction_set.h"
#include "ops/cpu/prefetcher.h"

namespace convxla::cpu {
namespace {

// Enough that a panel, once fetched, is used many times.
constexpr int64_t kBlockPixels = 384;
// A filter is packed by the tasks when they would each read all of it for no more pixels than this.
constexpr int64_t kFewPixels = 512;
constexpr int64_t kMaxSharedFilterBytes = 64 << 20;
// Tasks for each worker, so that one that falls behind holds nobody up for long.
constexpr int kTasksPerWorker = 6;

}  // namespace

DirectJob::DirectJob(const Problem& problem, const Correlation& c, const Resources& resources)
    : c_(c),
      kernels_(ProductKernelsFor(problem.type)),
      workers_(resources.threads),
      narrow_(ComputesInFloat32(problem.type) && c.out_channels <= kMaxDotColumns &&
              c.out_channels < kernels_.lanes &&
              c.in_channels * c.axes[2].taps > kernels_.lanes / 2) {
  const int workers = workers_;
  const int64_t bytes = kernels_.element_bytes, budget = CacheBytes() / 3;
  panels_ = narrow_ ? Split{c.out_channels, kMaxDotColumns} : Panels(c.out_channels, kernels_);
  // Wide enough panels are assumed, so that a narrow one does not make the patch deep.
  const int64_t depth = budget / (bytes * std::max<int64_t>(panels_.block, 64)) / c.taps();
  channels_ =
      Split::Even(c.in_channels, std::max<int64_t>(depth, 16) * kernels_.channels_per_element, 16);
  channels_.block = std::min(channels_.block, c.in_channels);
  panel_bytes_ = RoundUp((c.taps() * Elements(channels_.block) + 1) * panels_.block * bytes, 64);

  const double filter_bytes = 1. * c.groups * channels_.count() * panels_.count() * panel_bytes_;
  const bool few_pixels = c.pixels() <= kFewPixels && c.groups * panels_.count() >= workers &&
                          filter_bytes > budget / 2;
  shared_filter_ = resources.kept_filter || (!few_pixels && filter_bytes <= kMaxSharedFilterBytes);
  const int64_t wanted_tasks = workers > 1 ? CeilDiv(workers * kTasksPerWorker, c.groups) : 1;
  int64_t run = std::max<int64_t>(budget / panel_bytes_, 1), pixels = kFewPixels;
  if (few_pixels) {
    run = std::min(run, CeilDiv(panels_.count(), wanted_tasks));
  } else {
    const int64_t runs = CeilDiv(panels_.count(), run);
    pixels =
        std::clamp<int64_t>(c.pixels() / CeilDiv(wanted_tasks, runs), 4 * kTileRows, kBlockPixels);
  }
  panel_runs_ = Split::Even(panels_.count(), run);
  const bool in_place = Patch::CanBeInPlace(c, problem.type) &&
                        (c.taps() == 1 || (c.groups == 1 && channels_.count() == 1));
  for (;; pixels /= 2) {
    blocks_ = PixelBlocks(c, pixels);
    patch_ = Patch(c, blocks_[0], Elements(channels_.block), in_place);
    if (patch_.elements() * bytes <= CacheBytes() / 2 || pixels <= 8 * kTileRows) break;
  }

  const int64_t block_pixels = RoundUp(blocks_[0].pixels(), kTileRows);
  sums_step_ = panels_.block;
  ScratchLayout local;
  patch_at_ = local.Add(patch_.elements(), bytes);
  sums_at_ = local.Add(channels_.count() > 1 ? block_pixels * panel_runs_.block : kTileRows,
                       sums_step_, bytes);
  panels_at_ = local.Add(shared_filter_ ? 0 : panel_runs_.block, panel_bytes_);
  tables_at_ = local.Add(2 * block_pixels + c.taps(), sizeof(int64_t));
  local_bytes_ = local.bytes();
  const double packing = 6. * c.groups * c.taps() * Elements(c.in_channels) *
                         CeilDiv(c.out_channels, kernels_.lanes) * CyclesPerVector(kernels_);
  needs_ = {Cost() + (shared_filter_ ? 0 : packing), ScratchLayout::Of(workers, local_bytes_),
            ScratchLayout::Of(shared_filter_ ? filter_bytes : 0), shared_filter_ ? packing : 0};
}

std::string DirectJob::layout() const {
  return Concat("direct ", narrow_, " ", panels_.block, " ", channels_.block);
}

double DirectJob::Cost() const {
  const double pixels = 1. * c_.pixels() * c_.groups, lanes = kernels_.lanes;
  const double depth = 1. * c_.taps() * Elements(c_.in_channels);
  const double vectors = CeilDiv(c_.out_channels, kernels_.lanes);
  const double products =
      narrow_ ? (depth / lanes + c_.taps() / c_.axes[2].taps) * (c_.out_channels + 1) + 20
              : depth * std::max(vectors, 1.5) + 4 * vectors;
  const double copies =
      3. * c_.axes[1].stride * c_.axes[2].stride * CeilDiv(c_.in_channels, kernels_.lanes);
  return pixels * (products + copies) * CyclesPerVector(kernels_);
}

void DirectJob::PackPanel(const Call& call, int64_t group, Range channels, Range columns,
                          char* to) const {
  const int64_t bytes = kernels_.element_bytes, depth = Elements(channels.size);
  char* const extra_row = to;
  if (kernels_.pack) {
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
    const Gather rows = {from,
                         call.problem().type,
                         channels.size,
                         c_.filter_in_step,
                         columns.size,
                         c_.filter_out_step,
                         to + tap * depth * panels_.block * bytes,
                         panels_.block,
                         panels_.block};
    kernels_.pack ? kernels_.pack(rows, extra_row) : kernels_.gather(rows);
  }
}

int64_t DirectJob::PanelOffset(int64_t group, int64_t channel_block, int64_t panel) const {
  const int64_t index = (group * channels_.count() + channel_block) * panels_.count() + panel;
  return index * panel_bytes_;
}

void DirectJob::RunTask(const Call& call, const char* prepared, int64_t task, char* local) const {
  const PixelBlock block = blocks_[task % blocks_.count()];
  const Range run = panel_runs_[task / blocks_.count() % panel_runs_.count()];
  const int64_t group = task / blocks_.count() / panel_runs_.count();
  const int64_t pixels = block.pixels(), bytes = kernels_.element_bytes;

  int64_t* const sources = At<int64_t>(local, tables_at_);
  int64_t* const targets = sources + pixels;
  int64_t* const segments = targets + pixels;
  for (int64_t plane = 0, pixel = 0; plane < block.planes.size; ++plane) {
    for (int64_t row = 0; row < block.rows.size; ++row) {
      const int64_t source = patch_.RowOffset(block, plane, row);
      const int64_t target =
          c_.OutputOffset(block.planes.begin + plane, block.rows.begin + row, block.columns.begin);
      for (int64_t x = 0; x < block.columns.size; ++x, ++pixel) {
        sources[pixel] = (source + x * patch_.column_step()) * bytes;
        targets[pixel] = target + x * c_.axes[2].output_step;
      }
    }
  }

  Prefetcher ahead;
  for (int64_t channel_block = 0; channel_block < channels_.count(); ++channel_block) {
    const Range channels = channels_[channel_block];
    const bool last = channel_block + 1 == channels_.count();
    const char* const patch = patch_.Fill(
        call, block, {group * c_.in_channels + channels.begin, channels.size}, local + patch_at_);
    const char* const filter = shared_filter_
                                   ? prepared + PanelOffset(group, channel_block, run.begin)
                                   : local + panels_at_;
    for (int64_t i = 0; !shared_filter_ && i < run.size; ++i) {
      PackPanel(call, group, channels, panels_[run.begin + i],
                local + panels_at_ + i * panel_bytes_);
    }

    // Where a row of taps lies contiguous in the patch it is one segment.
    const int64_t depth = Elements(channels.size);
    const int64_t joined = patch_.width_tap_step() == depth ? c_.axes[2].taps : 1;
    Tile tile{{}, segments, c_.taps() / joined, depth * joined, 1};
    for (int64_t s = 0; s < tile.segment_count; ++s) segments[s] = patch_.TapOffset(s * joined);
    tile.b_step = narrow_ ? c_.taps() * depth : panels_.block;
    tile.sums_step = sums_step_;
    tile.accumulate = channel_block > 0;

    ahead.Clear();
    if (!shared_filter_ && (!last || run.end() < panels_.count())) {
      const int64_t first = (last ? run.end() : run.begin) * panels_.block;
      ahead.AddFilter(call, c_, group, channels_[last ? 0 : channel_block + 1],
                      {first, std::min(run.size * panels_.block, c_.out_channels - first)});
    } else if (last && !patch_.in_place() && task % blocks_.count() + 1 < blocks_.count()) {
      ahead.AddInput(call, c_, blocks_[task % blocks_.count() + 1], channels_[0]);
    }
    ahead.Start(CeilDiv(pixels, kTileRows) * run.size);
    // Read in place, the input of the tile after next is fetched by the tiles of this one.
    const int64_t tile_bytes = kTileRows * patch_.column_step() * bytes;
    const int64_t steps = tile.segment_count * tile.length;
    tile.prefetch_step = std::min<int64_t>(CeilDiv(tile_bytes, steps * run.size), 64);

    const int64_t fetched_bytes = tile_bytes / run.size;

    // A tile may be only a hundred cycles long, so the loops below are kept lean.
    const bool kernel_stores = last && !narrow_ && call.has_vector_stage();
    const int64_t sums_bytes = channels_.count() > 1 ? kTileRows * sums_step_ * bytes : 0;
    const TileKernel dot = narrow_ ? ActiveKernels().dot[c_.out_channels - 1] : nullptr;
    Destination to = {&call.stage()};
    tile.destination = kernel_stores ? &to : nullptr;
    char* sums = local + sums_at_;
    for (int64_t pixel = 0; pixel < pixels; pixel += kTileRows) {
      const int64_t rows = std::min<int64_t>(kTileRows, pixels - pixel);
      for (int r = 0; r < kTileRows; ++r)
        tile.a[r] = patch + sources[std::min(pixel + r, pixels - 1)];
      to.offsets = targets + pixel;
      for (int64_t i = 0; i < run.size; ++i, sums += sums_bytes) {
        const Range columns = panels_[run.begin + i];
        to.channel = group * c_.out_channels + columns.begin;
        to.channels = columns.size;
        tile.b = filter + i * panel_bytes_;
        tile.sums = sums;
        if (patch_.in_place())
          tile.prefetch = patch + sources[pixel] + 2 * tile_bytes + i * fetched_bytes;
        ahead.Step();
        (dot ? dot : TileFor(kernels_, rows, columns.size))(tile);
        if (last && !kernel_stores)
          call.Store(sums, sums_step_, rows, to.offsets, {to.channel, to.channels});
      }
    }
  }
}

void DirectJob::Prepare(const Call& call, char* prepared) const {
  const int64_t count = c_.groups * channels_.count() * panels_.count();
  const int workers = count * panel_bytes_ > (256 << 10) ? workers_ : 1;
  call.ParallelFor(count, workers, [&](int64_t task, int) {
    const int64_t panel = task % panels_.count(),
                  block = task / panels_.count() % channels_.count();
    const int64_t group = task / panels_.count() / channels_.count();
    PackPanel(call, group, channels_[block], panels_[panel],
              prepared + PanelOffset(group, block, panel));
  });
}

bool DirectJob::Run(const Call& call, const char* prepared) const {
  call.ParallelFor(c_.groups * panel_runs_.count() * blocks_.count(), workers_,
                   [&](int64_t task, int worker) {
                     RunTask(call, prepared, task, At(call.scratch(), worker * local_bytes_));
                   });
  return true;
}

}  // namespace convxla::cpu
