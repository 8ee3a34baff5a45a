#include "ops/cpu/winograd/winograd_filter_job.h"

#include <mutex>

#include "ops/cpu/instruction_set.h"
#include "ops/cpu/product.h"
#include "ops/cpu/reduction.h"

namespace convxla::cpu {
namespace {

// The tiles in one running sum: both operands of that many fit in the first-level cache.
constexpr int64_t kSumLength = 56;
// A register tile with fewer waits for its own sums.
constexpr int64_t kFewestRows = 4;

}  // namespace

WinogradFilterJob::WinogradFilterJob(const Problem&, const Correlation& c,
                                     const Resources& resources, int points,
                                     WinogradSchedule schedule)
    : WinogradFrame(c, resources.threads, points, schedule),
      in_blocks_(Split::Even(tiles_.depth(), WinogradTiles::kBlock, 16)),
      out_blocks_(Split::Even(c.out_channels, WinogradTiles::kBlock, 16)),
      pitch_(std::max(in_blocks_.block, out_blocks_.block)) {
  const int64_t count = tiles_.count();
  tile_blocks_ = few_tiles_ ? Split{count, count}
                            : Split::Into(count, RoundUp(CeilDiv(count, kSumLength), workers_));
  // The inverse transform magnifies rounding errors, so each addition counts for several.
  parts_ = Split::Into(tile_blocks_.count(),
                       ReductionParts(16 * tile_blocks_.count(), 1, workers_, count / 1024));
  rows_ = Split::Into(in_blocks_.block, CeilDiv(workers_ > 1 ? 2 * workers_ : 1, pairs()),
                      few_tiles_ ? kFewestRows : 1);
  point_step_ = SpreadPitch(tile_blocks_.block * pitch_);
  sums_row_step_ = SpreadPitch(tiles_.points() * out_blocks_.block);
  sums_floats_ = in_blocks_.block * sums_row_step_;

  const double transformed =
      1. * (in_blocks_.count() + out_blocks_.count()) * tiles_.points() * point_step_;
  ScratchLayout local;
  own_at_ = local.Add(few_tiles_ ? sums_floats_ : transformed, kFloat);
  temporary_at_ = local.Add(WinogradTiles::kTemporaryFloats, kFloat);
  local_bytes_ = local.bytes();
  const int64_t tasks = few_tiles_ ? pairs() * rows_.count() : parts_.count();
  needs_ = {Cost() * Imbalance(tasks, workers_),
            ScratchBytes(few_tiles_ ? transformed : 1. * parts_.count() * pairs() * sums_floats_)};
}

void WinogradFilterJob::Run(const Call& call, const char*) const {
  for (int64_t group = 0; group < c_.groups && !call.flaws()->any(); ++group) {
    if (few_tiles_) {
      RunFewTiles(call, group);
    } else {
      RunManyTiles(call, group);
    }
  }
}

double WinogradFilterJob::Cost() const {
  const double in = CeilDiv(tiles_.depth(), kernels_.lanes),
               out = CeilDiv(c_.out_channels, kernels_.lanes);
  const double depth = tiles_.depth();
  const double transforms =
      (few_tiles_ ? 14 : 8) * (in + out) + 6 * out + 12. * depth / c_.in_channels + 24;
  const double per_tile =
      depth * std::max(out, 1.5) * 1.15 + ProcessorBalance().transforms * transforms;
  const double per_weight = few_tiles_ ? 7 : 20. * parts_.count();
  return c_.groups * (tiles_.points() * (tiles_.count() * per_tile + depth * out * per_weight) *
                          CyclesPerVector(kernels_) +
                      4000);
}

void WinogradFilterJob::TransformTile(const Call& call, int64_t group, int64_t tile, float* slot,
                                      float* temporary) const {
  const int64_t block_step = tiles_.points() * point_step_;
  for (int64_t i = 0; i < in_blocks_.count(); ++i) {
    tiles_.TransformInput(call, group, tile, in_blocks_[i], {slot + i * block_step, point_step_},
                          temporary);
  }
  for (int64_t i = 0; i < out_blocks_.count(); ++i) {
    tiles_.TransformOutputGradient(call, group, tile, out_blocks_[i],
                                   {slot + (in_blocks_.count() + i) * block_step, point_step_},
                                   temporary);
  }
}

void WinogradFilterJob::Multiply(const float* transformed, int64_t slots, int64_t pair, Range rows,
                                 float* sums, bool accumulate, Prefetcher& ahead) const {
  const int64_t in_block = pair / out_blocks_.count(), out_block = pair % out_blocks_.count();
  const int64_t channels = std::min(rows.end(), in_blocks_[in_block].size) - rows.begin;
  if (channels <= 0) return;
  sums += rows.begin * sums_row_step_;
  const Split panels = Panels(out_blocks_[out_block].size, kernels_),
              pieces = Split::Even(slots, kSumLength);
  int64_t row_offsets[WinogradTiles::kBlock];
  for (int64_t i = 0; i < channels; ++i) row_offsets[i] = (rows.begin + i) * kFloat;
  Product product{nullptr, row_offsets, kOneSegment, 1};
  product.a_step = product.b_step = pitch_;
  product.panel_bytes = panels.block * kFloat;
  product.sums_step = sums_row_step_;
  // The first panel's tiles fetch the next piece of one operand between them, and the last one's
  // that of the other.
  product.prefetch_step = std::min<int64_t>(
      CeilDiv(pitch_ * kFloat, CeilDiv(channels, TileRows(kernels_, panels.block))), 64);
  for (int64_t point = 0; point < tiles_.points(); ++point) {
    for (int64_t slot = 0; slot < slots; slot += pieces.block) {
      const auto operand = [&](int64_t block) {
        return reinterpret_cast<const char*>(
            transformed + (block * tiles_.points() + point) * point_step_ + slot * pitch_);
      };
      const char* const b = operand(in_blocks_.count() + out_block);
      product.a = operand(in_block);
      product.length = std::min(pieces.block, slots - slot);
      product.accumulate = accumulate || slot > 0;
      const int64_t piece_bytes = product.length * pitch_ * kFloat;
      for (int64_t column = 0; column < panels.total; column += panels.block) {
        product.b = b + column * kFloat;
        product.sums = At(sums + point * out_blocks_.block + column, 0);
        product.prefetch = column == 0                             ? b + piece_bytes
                           : column + panels.block >= panels.total ? product.a + piece_bytes
                                                                   : nullptr;
        ahead.Step();
        cpu::Multiply(kernels_, product, channels, std::min(panels.block, panels.total - column),
                      panels.block);
      }
    }
  }
}

template <class SumsOf>
void WinogradFilterJob::Store(const Call& call, int64_t group, SumsOf sums_of) const {
  std::mutex mutex;
  Cancellation all;
  call.ParallelFor(pairs() * rows_.count(), workers_, [&](int64_t task, int worker) {
    const int64_t pair = task / rows_.count();
    const Range rows = rows_[task % rows_.count()];
    const Range stacked = in_blocks_[pair / out_blocks_.count()],
                channels = out_blocks_[pair % out_blocks_.count()];
    float* const sums = sums_of(pair, rows, worker);
    Cancellation own;
    for (int64_t row = rows.begin; row < std::min(rows.end(), stacked.size); ++row) {
      own.Add(tiles_.StoreFilterGradient(call, group, stacked.begin + row, channels,
                                         {sums + row * sums_row_step_, out_blocks_.block},
                                         Local(call, worker, temporary_at_)));
    }
    const std::lock_guard<std::mutex> lock(mutex);
    all.Add(own);
  });
  if (!all.is_harmless()) call.flaws()->Mark(0);
}

void WinogradFilterJob::RunManyTiles(const Call& call, int64_t group) const {
  const auto sums = [&](int64_t part, int64_t pair) {
    return Shared(call) + (part * pairs() + pair) * sums_floats_;
  };
  call.ParallelFor(parts_.count(), workers_, [&](int64_t part, int worker) {
    float* const transformed = Local(call, worker, own_at_);
    Prefetcher ahead;
    for (int64_t block = parts_[part].begin; block < parts_[part].end(); ++block) {
      const Range tiles = tile_blocks_[block];
      for (int64_t i = 0; i < tiles.size; ++i) {
        TransformTile(call, group, tiles.begin + i, transformed + i * pitch_,
                      Local(call, worker, temporary_at_));
      }
      ahead.Clear();
      for (const PixelBlock& next :
           tiles_.PixelsOf(block + 1 < parts_[part].end() ? tile_blocks_[block + 1] : Range{})) {
        ahead.AddInput(call, c_, next, {0, c_.in_channels});
        ahead.AddOutput(call, c_, next, {0, c_.out_channels});
      }
      ahead.Start(tiles_.points() * in_blocks_.count() * Panels(c_.out_channels, kernels_).count());
      for (int64_t pair = 0; pair < pairs(); ++pair) {
        Multiply(transformed, tiles.size, pair, {0, in_blocks_.block}, sums(part, pair),
                 block > parts_[part].begin, ahead);
      }
    }
  });
  AddParts(call, sums(0, 0), parts_.count(), pairs() * sums_floats_, workers_);
  Store(call, group, [&](int64_t pair, Range, int) { return sums(0, pair); });
}

void WinogradFilterJob::RunFewTiles(const Call& call, int64_t group) const {
  float* const transformed = Shared(call);
  call.ParallelFor(tiles_.count(), workers_, [&](int64_t tile, int worker) {
    TransformTile(call, group, tile, transformed + tile * pitch_,
                  Local(call, worker, temporary_at_));
  });
  Store(call, group, [&](int64_t pair, Range rows, int worker) {
    float* const sums = Local(call, worker, own_at_);
    Prefetcher nothing;
    Multiply(transformed, tiles_.count(), pair, rows, sums, false, nothing);
    return sums;
  });
}

}  // namespace convxla::cpu
