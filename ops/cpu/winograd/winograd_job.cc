#include "ops/cpu/winograd/winograd_job.h"

#include <atomic>

#include "ops/cpu/instruction_set.h"

namespace convxla::cpu {
namespace {

// Rounding errors grow with the length of a running sum, and the output transform magnifies them.
constexpr int64_t kMaxSumLength = 128;

}  // namespace

WinogradJob::WinogradJob(const Problem&, const Correlation& c, int workers, int points,
                         WinogradSchedule schedule)
    : WinogradGroups(c, workers, points, schedule), panels_(Panels(c.out_channels, kernels_)) {
  const int64_t depth = tiles_.depth(), count = tiles_.count(), cache = CacheBytes() / kFloat;
  input_point_step_ = RoundUp(depth, kernels_.lanes);
  input_tile_step_ = SpreadPitch(tiles_.points() * input_point_step_);
  sums_tile_step_ = SpreadPitch(tiles_.points() * panels_.block);
  if (few_tiles_) {
    depth_blocks_ = Split::Even(
        depth,
        std::clamp<int64_t>(cache / 3 / (tiles_.points() * panels_.block), 32, kMaxSumLength), 16);
    tile_blocks_ = Split::Into(
        count, std::max(CeilDiv(workers, panels_.count()), CeilDiv(count, 144)), kTileRows);
  } else {
    depth_blocks_ = {depth, depth};
    // A filter that stays in cache can share it with only a few tiles. One that does not is
    // fetched again for each block of tiles, which had better be large.
    const double filter = 1. * tiles_.points() * depth * panels_.count() * panels_.block;
    const int64_t fit = cache / 2 / (input_tile_step_ + sums_tile_step_);
    const int64_t block = std::clamp<int64_t>(fit, filter > cache ? 36 : 12, 96);
    tile_blocks_ = Split::Into(count, RoundUp(CeilDiv(count, block), workers), kTileRows);
  }
  filter_point_step_ = SpreadPitch(depth_blocks_.block * panels_.block);

  ScratchLayout local;
  own_at_ = few_tiles_ ? local.Add(tiles_.points(), filter_point_step_, kFloat)
                       : local.Add(tile_blocks_.block, input_tile_step_, kFloat);
  sums_at_ = local.Add(tile_blocks_.block, sums_tile_step_, kFloat);
  temporary_at_ = local.Add(WinogradTiles::kTemporaryFloats, kFloat);
  local_bytes_ = local.bytes();
  shared_at_ = few_tiles_
                   ? scratch_.Add(count, input_tile_step_, kFloat)
                   : scratch_.Add(panels_.count(), tiles_.points(), filter_point_step_, kFloat);
  locals_at_ = scratch_.Add(workers, local_bytes_);
}

double WinogradJob::cost() const {
  const double in = 1. * input_point_step_ / kernels_.lanes,
               out = CeilDiv(c_.out_channels, kernels_.lanes);
  const double depth = tiles_.depth(), count = tiles_.count();
  const double products = (depth + 8) * std::max(out, 1.5) *
                          (!few_tiles_  ? 1.05
                           : count > 36 ? 1.5
                                        : 1.15);
  const double per_tile = products + 7 * in + 9 * out + 12. * depth / c_.in_channels + 30;
  const bool spills = tiles_.points() * depth * c_.out_channels * kFloat > CacheBytes();
  const double per_weight = few_tiles_ ? 5. * tile_blocks_.count()
                            : spills   ? 14. + 2 * tile_blocks_.count()
                                       : 7;
  return c_.groups * (tiles_.points() * (count * per_tile + depth * out * per_weight) *
                          CyclesPerVector(kernels_) +
                      4000);
}

void WinogradJob::TransformInputs(const Call& call, int64_t group, Range tiles, float* to,
                                  float* temporary) const {
  const Split blocks{tiles_.depth(), WinogradTiles::kBlock};
  for (int64_t tile = tiles.begin; tile < tiles.end(); ++tile, to += input_tile_step_) {
    for (int64_t i = 0; i < blocks.count(); ++i) {
      tiles_.TransformInput(call, group, tile, blocks[i], {to + blocks[i].begin, input_point_step_},
                            temporary);
    }
  }
}

void WinogradJob::Multiply(const float* inputs, int64_t tiles, Range stacked, Points filter,
                           int64_t columns, float* sums, Prefetcher& ahead) const {
  const Split pieces = Split::Even(stacked.size, kMaxSumLength);
  const TileKernel whole = TileFor(kernels_, kTileRows, columns);
  Tile tile{{}, kOneSegment, 1, 0, 1};
  tile.b_step = panels_.block;
  tile.sums_step = sums_tile_step_;
  const int64_t row_tiles = CeilDiv(tiles, kTileRows);
  tile.prefetch_step = std::min<int64_t>(CeilDiv(panels_.block * kFloat, row_tiles), 64);
  ahead.Start(tiles_.points() * pieces.count() * row_tiles);
  for (int64_t point = 0; point < tiles_.points(); ++point) {
    for (int64_t begin = 0; begin < stacked.size; begin += pieces.block) {
      tile.length = std::min(pieces.block, stacked.size - begin);
      const float* b = filter.data + point * filter.point_step + begin * panels_.block;
      tile.b = b;
      tile.accumulate = stacked.begin + begin > 0;
      // The tiles that use one piece of the filter fetch the next between them.
      const int64_t piece_floats = tile.length * panels_.block;
      for (int64_t first = 0, fetched = 0; first < tiles;
           first += kTileRows, fetched += tile.length * tile.prefetch_step / kFloat) {
        const int64_t rows = std::min<int64_t>(kTileRows, tiles - first);
        const float* a =
            inputs + first * input_tile_step_ + point * input_point_step_ + stacked.begin + begin;
        for (int r = 0; r < rows; ++r) tile.a[r] = a + r * input_tile_step_;
        tile.sums = sums + first * sums_tile_step_ + point * panels_.block;
        tile.prefetch = few_tiles_ ? nullptr : b + piece_floats + fetched;
        ahead.Step();
        (rows == kTileRows ? whole : TileFor(kernels_, rows, columns))(tile);
      }
    }
  }
}

bool WinogradJob::StoreOutputs(const Call& call, int64_t group, Range tiles, Range columns,
                               float* sums, float* temporary) const {
  bool finite = true;
  for (int64_t tile = tiles.begin; tile < tiles.end(); ++tile, sums += sums_tile_step_) {
    finite &= tiles_.StoreOutput(call, group, tile, columns, {sums, panels_.block}, temporary);
  }
  return finite;
}

bool WinogradJob::RunManyTiles(const Call& call, int64_t group) const {
  const auto filter = [&](int64_t panel, int64_t row) -> Points {
    return {At<float>(call.scratch(), shared_at_) + panel * tiles_.points() * filter_point_step_ +
                row * panels_.block,
            filter_point_step_};
  };
  const Split rows{tiles_.depth(), 32};
  call.ParallelFor(panels_.count() * rows.count(), workers_, [&](int64_t task, int worker) {
    const int64_t panel = task / rows.count();
    const Range stacked = rows[task % rows.count()];
    tiles_.TransformFilter(call, group, stacked, panels_[panel], filter(panel, stacked.begin),
                           panels_.block, Local(call, worker, temporary_at_));
  });
  std::atomic<bool> finite = true;
  call.ParallelFor(tile_blocks_.count(), workers_, [&](int64_t task, int worker) {
    const Range tiles = tile_blocks_[task];
    float *inputs = Local(call, worker, own_at_), *sums = Local(call, worker, sums_at_);
    float* temporary = Local(call, worker, temporary_at_);
    if (!finite) return;
    Prefetcher ahead;
    const std::vector<PixelBlock> pixels = tiles_.PixelsOf(tiles);
    TransformInputs(call, group, tiles, inputs, temporary);
    for (int64_t panel = 0; panel < panels_.count(); ++panel) {
      ahead.Clear();
      for (const PixelBlock& block : pixels) ahead.AddOutput(call, c_, block, panels_[panel]);
      if (panel + 1 == panels_.count() && task + 1 < tile_blocks_.count()) {
        for (const PixelBlock& block : tiles_.PixelsOf(tile_blocks_[task + 1]))
          ahead.AddInput(call, c_, block, {0, c_.in_channels});
      }
      Multiply(inputs, tiles.size, {0, tiles_.depth()}, filter(panel, 0), panels_[panel].size, sums,
               ahead);
      if (!StoreOutputs(call, group, tiles, panels_[panel], sums, temporary)) finite = false;
    }
  });
  return finite;
}

bool WinogradJob::RunFewTiles(const Call& call, int64_t group) const {
  const auto inputs = [&](int64_t tile) {
    return At<float>(call.scratch(), shared_at_) + tile * input_tile_step_;
  };
  call.ParallelFor(tiles_.count(), workers_, [&](int64_t tile, int worker) {
    TransformInputs(call, group, {tile, 1}, inputs(tile), Local(call, worker, temporary_at_));
  });
  std::atomic<bool> finite = true;
  call.ParallelFor(tile_blocks_.count() * panels_.count(), workers_, [&](int64_t task, int worker) {
    const Range tiles = tile_blocks_[task / panels_.count()],
                columns = panels_[task % panels_.count()];
    const Points filter = {Local(call, worker, own_at_), filter_point_step_};
    float *sums = Local(call, worker, sums_at_), *temporary = Local(call, worker, temporary_at_);
    Prefetcher ahead;
    for (int64_t i = 0; i < depth_blocks_.count(); ++i) {
      tiles_.TransformFilter(call, group, depth_blocks_[i], columns, filter, panels_.block,
                             temporary);
      ahead.Clear();
      if (i + 1 < depth_blocks_.count() && tiles_.depth() == c_.in_channels)
        ahead.AddFilter(call, c_, group, depth_blocks_[i + 1], columns);
      Multiply(inputs(tiles.begin), tiles.size, depth_blocks_[i], filter, columns.size, sums,
               ahead);
    }
    if (!StoreOutputs(call, group, tiles, columns, sums, temporary)) finite = false;
  });
  return finite;
}

}  // namespace convxla::cpu
