#include "ops/cpu/direct/direct_filter_job.h"

#include <utility>

#include "ops/cpu/instruction_set.h"
#include "ops/cpu/prefetcher.h"
#include "ops/cpu/product.h"
#include "ops/cpu/reduction.h"

namespace convxla::cpu {
namespace {

// A panel of the output's gradient for this many pixels is reused for every row of the filter.
constexpr int64_t kBlockPixels = 128;
// Beside the products of so many pixels, adding up one more part hardly shows.
constexpr int64_t kPixelsOfCheapPart = 768;

}  // namespace

DirectFilterJob::DirectFilterJob(const Problem& problem, const Correlation& c,
                                 const Resources& resources, const ProductKernels* kernels,
                                 bool second_tile)
    : c_(c), kernels_(*kernels), workers_(resources.threads), sums_(problem, c, kernels->lanes) {
  const int64_t bytes = kernels_.element_bytes, budget = CacheBytes() / 2 / bytes;
  panels_ = Panels(c.out_channels, kernels_, second_tile);
  // The input is copied once for each run of panels and the gradient once for each block of
  // channels, so neither should be small.
  panel_runs_ = Split::Even(panels_.count(), 256 / panels_.block);
  const int64_t most_columns = panel_runs_.block * panels_.block;
  channels_ = Split::Even(c.in_channels,
                          std::clamp<int64_t>(budget / most_columns / c.taps(), 16, 256), 16);
  channels_.block = std::min(channels_.block, c.in_channels);

  blocks_ = PixelBlocks(c, kBlockPixels);
  // Parts of the pixels cost a sum each. Where there can be only few, the filter is cut finer.
  const int64_t most_parts = std::max<int64_t>(c.pixels() / kPixelsOfCheapPart, 1);
  const auto tasks = [&] { return c.groups * channels_.count() * panel_runs_.count(); };
  while (workers_ > 1 && tasks() * most_parts < 3 * workers_) {
    if (channels_.block >= 64 && channels_.block * c.taps() >= panel_runs_.block * panels_.block) {
      channels_ = Split::Even(c.in_channels, RoundUp(channels_.block / 2, 16), 16);
    } else if (panel_runs_.block > 1 && panel_runs_.block * panels_.block > 32) {
      panel_runs_ = Split::Even(panels_.count(), CeilDiv(panel_runs_.block, 2));
    } else {
      break;
    }
  }
  const int64_t pitch = channels_.block % 32 ? channels_.block : SpreadPitch(channels_.block);
  patch_ = Patch(
      c, kernels_, blocks_[0], pitch,
      Patch::CanBeInPlace(c, kernels_, problem.type) && !c.reads_padding() && c.in_channels <= 32);
  // Pixels a multiple of 64 elements apart crowd into few sets of the cache, which matters if they
  // are read many times.
  const PixelBlock block = blocks_[0];
  gradient_is_contiguous_ = c.output_channel_step == 1 && c.groups == 1 &&
                            panel_runs_.count() == 1 &&
                            (block.rows.size == 1 || block.columns.size == c.axes[2].output);
  gradient_in_place_ = gradient_is_contiguous_ && sums_.in_result() &&
                       (c.out_channels % 64 != 0 || c.taps() * channels_.block <= kRowsOfAllTiles);
  gradient_pitch_ = gradient_in_place_ ? c.out_channels : panels_.block;
  parts_ =
      Split::Into(blocks_.count(), ReductionParts(blocks_.count(), tasks(), workers_, most_parts));

  ScratchLayout local;
  patch_at_ = local.Add(patch_.elements(), bytes);
  gradient_at_ = local.Add(gradient_in_place_ ? 0 : blocks_[0].pixels(), gradient_pitch_, bytes);
  segments_at_ = local.Add(blocks_[0].pixels() + c_.taps() * channels_.block, sizeof(int64_t));
  local_bytes_ = local.bytes();
  ScratchLayout scratch;
  scratch.Add(sums_.Bytes(parts_.count()));
  locals_at_ = scratch.Add(workers_, local_bytes_);
  needs_ = {Cost() * Imbalance(tasks() * parts_.count(), workers_), scratch.bytes()};
}

double DirectFilterJob::Cost() const {
  const double vectors = 1. * sums_.pitch() / kernels_.lanes,
               rows = 1. * c_.taps() * c_.in_channels;
  const double copies = 3 * (vectors * channels_.count() +
                             CeilDiv(c_.in_channels, kernels_.lanes) * panel_runs_.count());
  const double products = std::max(rows, 6.) * CyclesPerStep(kernels_, panels_) * 1.05;
  const double per_vector = CyclesPerVector(kernels_);
  return c_.groups *
         (c_.pixels() * (products + copies * per_vector) + 6 * rows * vectors * per_vector);
}

const char* DirectFilterJob::Gradient(const Call& call, const PixelBlock& block,
                                      int64_t image) const {
  return static_cast<const char*>(
      call.output(c_.OutputOffset(block.planes.begin, block.rows.begin, block.columns.begin) +
                  image * c_.batch * c_.output_image_step));
}

const char* DirectFilterJob::FillPanel(const Call& call, const PixelBlock& block, Range columns,
                                       char* buffer) const {
  const int64_t bytes = kernels_.element_bytes;
  if (gradient_in_place_) return Gradient(call, block) + columns.begin * bytes;
  const bool rows_run_on = c_.output_channel_step == 1 && block.columns.size == c_.axes[2].output;
  const int64_t run = rows_run_on ? block.pixels() : block.columns.size;
  for (int64_t pixel = 0, row = 0; pixel < block.pixels(); pixel += run, ++row) {
    const int64_t from =
        c_.OutputOffset(block.planes.begin + row / block.rows.size,
                        block.rows.begin + row % block.rows.size, block.columns.begin);
    kernels_.gather({call.output(from + columns.begin * c_.output_channel_step),
                     call.problem().type, run, c_.axes[2].output_step, columns.size,
                     c_.output_channel_step, buffer + pixel * gradient_pitch_ * bytes,
                     gradient_pitch_, RoundUp(columns.size, kernels_.lanes),
                     c_.batch * c_.output_image_step});
  }
  return buffer;
}

void DirectFilterJob::RunTask(const Call& call, int64_t task, char* local) const {
  const Range channels = channels_[task % channels_.count()];
  const Range run = panel_runs_[(task /= channels_.count()) % panel_runs_.count()];
  const int64_t group = (task /= panel_runs_.count()) % c_.groups, part = task / c_.groups;
  const int64_t bytes = kernels_.element_bytes;
  char* const sums = sums_.Of(call, part, group);
  int64_t* const segments = At<int64_t>(local, segments_at_);
  int64_t* const row_offsets = segments + blocks_[0].pixels();
  for (int64_t tap = 0, row = 0; tap < c_.taps(); ++tap) {
    const int64_t origin = patch_.TapOffset(tap);
    for (int64_t i = 0; i < channels.size; ++i) row_offsets[row++] = (origin + i) * bytes;
  }
  // With all the channels in one block, the rows of the sums run on from one tap into the next.
  const int64_t joined = channels_.count() == 1 ? c_.taps() : 1;
  // They go a tile at a time, which spreads the requests of `ahead`. The last takes the rest along.
  const int64_t rows = joined * channels.size, tile_rows = TileRows(kernels_, panels_.block);
  const int64_t pieces = std::max<int64_t>(rows / tile_rows, 1);
  const int64_t first_column = run.begin * panels_.block;
  const Range columns = {first_column, panels_[run.end() - 1].end() - first_column};

  Prefetcher ahead;
  for (int64_t b = parts_[part].begin; b < parts_[part].end(); ++b) {
    const PixelBlock block = blocks_[b];
    Product product{};
    product.a = patch_.Fill(call, block, {group * c_.in_channels + channels.begin, channels.size},
                            local + patch_at_);
    product.segments = segments;
    product.segment_count = block.planes.size * block.rows.size;
    product.length = block.columns.size;
    product.a_step = patch_.column_step();
    product.b_step = gradient_pitch_;
    product.sums_step = sums_.pitch();
    product.accumulate = b > parts_[part].begin;
    for (int64_t s = 0; s < product.segment_count; ++s)
      segments[s] = patch_.RowOffset(block, s / block.rows.size, s % block.rows.size);
    ahead.Clear();
    // The tiles request a contiguous gradient, of one image of a pair and then of the other.
    const char *end_of_first = nullptr, *second = nullptr;
    if (b + 1 < parts_[part].end()) {
      const PixelBlock next = blocks_[b + 1];
      for (int64_t image = 0; image < kernels_.images_per_element; ++image) {
        PixelBlock own = next;
        own.planes.begin += image * c_.planes();
        ahead.AddInput(call, c_, own, channels);
        if (!gradient_is_contiguous_) ahead.AddOutput(call, c_, own, columns);
      }
      if (gradient_is_contiguous_) {
        const int64_t tiles = run.size * c_.taps() * channels.size / tile_rows;
        const int64_t pixel_bytes = c_.out_channels * SizeOf(call.problem().type);
        product.prefetch = Gradient(call, next);
        product.prefetch_step = std::min<int64_t>(
            CeilDiv(kernels_.images_per_element * pixel_bytes, std::max<int64_t>(tiles, 1)), 64);
        end_of_first = product.prefetch + next.pixels() * pixel_bytes;
        if (kernels_.images_per_element > 1) second = Gradient(call, next, 1);
      }
    }
    ahead.Start(run.size * c_.taps() / joined * pieces);

    for (int64_t i = 0; i < run.size; ++i) {
      const Range own = panels_[run.begin + i];
      // Copied just before its use, it is still in the first-level cache.
      product.b = FillPanel(call, block, {group * c_.out_channels + own.begin, own.size},
                            local + gradient_at_);
      for (int64_t tap = 0; tap < c_.taps(); tap += joined) {
        for (int64_t piece = 0, row = 0; piece < pieces; ++piece, row += tile_rows) {
          product.row_offsets = row_offsets + tap * channels.size + row;
          product.sums =
              sums +
              ((tap * c_.in_channels + channels.begin + row) * sums_.pitch() + own.begin) * bytes;
          ahead.Step();
          if (second && product.prefetch >= end_of_first)
            product.prefetch = std::exchange(second, nullptr);
          Multiply(kernels_, product, piece + 1 < pieces ? tile_rows : rows - row, own.size,
                   panels_.block);
        }
      }
    }
  }
}

bool DirectFilterJob::Run(const Call& call, const char*) const {
  const int64_t tasks = parts_.count() * c_.groups * panel_runs_.count() * channels_.count();
  call.ParallelFor(tasks, workers_, [&](int64_t task, int worker) {
    RunTask(call, task, At(call.scratch(), locals_at_ + worker * local_bytes_));
  });
  sums_.Finish(call, parts_.count(), workers_);
  return true;
}

}  // namespace convxla::cpu
