#include "ops/cpu/winograd/winograd_job.h"

#include <atomic>

#include "ops/cpu/instruction_set.h"

namespace convxla::cpu {
namespace {

// Rounding errors grow with the length of a running sum, and the output transform magnifies them.
constexpr int64_t kMaxSumLength = 128;

}  // namespace

WinogradJob::WinogradJob(const Problem&, const Correlation& c, const Resources& resources,
                         int points, WinogradSchedule schedule)
    : WinogradFrame(c, resources.threads, points, schedule),
      panels_(Panels(c.out_channels, kernels_)) {
  const int64_t depth = tiles_.depth(), count = tiles_.count(), cache = CacheBytes() / kFloat;
  const bool prepared = resources.kept_filter || !few_tiles_;
  input_point_step_ = RoundUp(depth, kernels_.lanes);
  input_tile_step_ = SpreadPitch(tiles_.points() * input_point_step_);
  sums_tile_step_ = SpreadPitch(tiles_.points() * panels_.block);
  // A block of a panel that is transformed just before its use has to fit in cache.
  const int64_t fitting_depth = cache / 3 / (tiles_.points() * panels_.block);
  depth_blocks_ = Split::Even(
      depth, few_tiles_ ? std::clamp<int64_t>(fitting_depth, 64, kMaxSumLength) : kMaxSumLength,
      16);
  filter_point_step_ = SpreadPitch((prepared ? depth : depth_blocks_.block) * panels_.block);
  const double filter_floats = 1. * panels_.count() * tiles_.points() * filter_point_step_;
  if (few_tiles_) {
    tile_blocks_ = Split::Into(
        count, std::max(CeilDiv(workers_, panels_.count()), CeilDiv(count, 144)), kTileRows);
  } else {
    // A filter that stays in cache can share it with only a few tiles. One that does not is
    // fetched again for each block of tiles, which had better be large.
    const int64_t fit = cache / 2 / (input_tile_step_ + sums_tile_step_);
    const int64_t block = std::clamp<int64_t>(fit, filter_floats > cache ? 36 : 12, 96);
    tile_blocks_ =
        Split::Into(count, RoundUp(CeilDiv(count, block), CeilDiv(workers_, c.groups)), kTileRows);
  }

  ScratchLayout local;
  own_at_ = few_tiles_ ? local.Add(prepared ? 0 : tiles_.points(), filter_point_step_, kFloat)
                       : local.Add(tile_blocks_.block, input_tile_step_, kFloat);
  sums_at_ = local.Add(tile_blocks_.block, sums_tile_step_, kFloat);
  temporary_at_ = local.Add(WinogradTiles::kTemporaryFloats, kFloat);
  local_bytes_ = local.bytes();
  needs_.cost = Cost(prepared);
  needs_.scratch_bytes = ScratchBytes(few_tiles_ ? 1. * count * input_tile_step_ : 0);
  if (!prepared) return;
  needs_.prepared_bytes = ScratchLayout::Of(c.groups, filter_floats, kFloat);
  needs_.prepare_cost = c.groups * filter_floats / kernels_.lanes *
                        (filter_floats > cache ? 14 : 7) * CyclesPerVector(kernels_);
}

double WinogradJob::Cost(bool prepared) const {
  const double in = 1. * input_point_step_ / kernels_.lanes,
               out = CeilDiv(c_.out_channels, kernels_.lanes);
  const double depth = tiles_.depth(), count = tiles_.count();
  const double products = (depth + 8) * std::max(out, 1.5) *
                          (!few_tiles_  ? 1.05
                           : count > 36 ? 1.5
                                        : 1.15);
  const double per_tile = products + 7 * in + 9 * out + 12. * depth / c_.in_channels + 30;
  const bool spills = tiles_.points() * depth * c_.out_channels * kFloat > CacheBytes();
  const double per_weight = (!prepared ? 5. : spills ? 2. : 0.) * tile_blocks_.count();
  return c_.groups * (tiles_.points() * (count * per_tile + depth * out * per_weight) *
                          CyclesPerVector(kernels_) +
                      4000);
}

std::string WinogradJob::layout() const {
  return Concat("winograd ", tiles_.points(), " ", tiles_.taps(), " ", panels_.block);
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

void WinogradJob::Multiply(const float* inputs, int64_t tiles, Range blocks, const float* filter,
                           int64_t columns, float* sums, Prefetcher& ahead) const {
  const TileKernel whole = TileFor(kernels_, kTileRows, columns);
  Tile tile{{}, kOneSegment, 1, 0, 1};
  tile.b_step = panels_.block;
  tile.sums_step = sums_tile_step_;
  const int64_t row_tiles = CeilDiv(tiles, kTileRows);
  tile.prefetch_step = std::min<int64_t>(CeilDiv(panels_.block * kFloat, row_tiles), 64);
  ahead.Start(tiles_.points() * blocks.size * row_tiles);
  for (int64_t point = 0; point < tiles_.points(); ++point) {
    const float* b = filter + point * filter_point_step_;
    for (int64_t block = blocks.begin; block < blocks.end(); ++block) {
      const Range stacked = depth_blocks_[block];
      tile.length = stacked.size;
      tile.b = b;
      tile.accumulate = block > 0;
      // The tiles that use one piece of the filter fetch the next between them.
      b += stacked.size * panels_.block;
      for (int64_t first = 0, fetched = 0; first < tiles;
           first += kTileRows, fetched += tile.length * tile.prefetch_step / kFloat) {
        const int64_t rows = std::min<int64_t>(kTileRows, tiles - first);
        const float* a =
            inputs + first * input_tile_step_ + point * input_point_step_ + stacked.begin;
        for (int r = 0; r < rows; ++r) tile.a[r] = a + r * input_tile_step_;
        tile.sums = sums + first * sums_tile_step_ + point * panels_.block;
        tile.prefetch = needs_.prepared_bytes ? b + fetched : nullptr;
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

void WinogradJob::Prepare(const Call& call, char* prepared) const {
  const Split rows{tiles_.depth(), 32};
  call.ParallelFor(c_.groups * panels_.count() * rows.count(), workers_, [&](int64_t task, int) {
    const int64_t panel = task / rows.count() % panels_.count();
    const int64_t group = task / rows.count() / panels_.count();
    const Range stacked = rows[task % rows.count()];
    float* const to = At<float>(prepared, 0) + PanelOffset(group, panel);
    alignas(64) float temporary[WinogradTiles::kTemporaryFloats];
    tiles_.TransformFilter(call, group, stacked, panels_[panel],
                           {to + stacked.begin * panels_.block, filter_point_step_}, panels_.block,
                           temporary);
  });
}

bool WinogradJob::Run(const Call& call, const char* prepared) const {
  const float* const filter = reinterpret_cast<const float*>(prepared);
  if (!few_tiles_) return RunManyTiles(call, filter);
  for (int64_t group = 0; group < c_.groups; ++group) {
    if (!RunFewTiles(call, filter, group)) return false;
  }
  return true;
}

bool WinogradJob::RunManyTiles(const Call& call, const float* filter) const {
  std::atomic<bool> finite = true;
  call.ParallelFor(c_.groups * tile_blocks_.count(), workers_, [&](int64_t task, int worker) {
    const int64_t group = task / tile_blocks_.count(), block = task % tile_blocks_.count();
    const Range tiles = tile_blocks_[block];
    float *inputs = Local(call, worker, own_at_), *sums = Local(call, worker, sums_at_);
    float* temporary = Local(call, worker, temporary_at_);
    if (!finite) return;
    Prefetcher ahead;
    const std::vector<PixelBlock> pixels = tiles_.PixelsOf(tiles);
    TransformInputs(call, group, tiles, inputs, temporary);
    for (int64_t panel = 0; panel < panels_.count(); ++panel) {
      ahead.Clear();
      for (const PixelBlock& own : pixels) ahead.AddOutput(call, c_, own, panels_[panel]);
      if (panel + 1 == panels_.count() && block + 1 < tile_blocks_.count()) {
        for (const PixelBlock& next : tiles_.PixelsOf(tile_blocks_[block + 1]))
          ahead.AddInput(call, c_, next, {0, c_.in_channels});
      }
      Multiply(inputs, tiles.size, {0, depth_blocks_.count()}, filter + PanelOffset(group, panel),
               panels_[panel].size, sums, ahead);
      if (!StoreOutputs(call, group, tiles, panels_[panel], sums, temporary)) finite = false;
    }
  });
  return finite;
}

bool WinogradJob::RunFewTiles(const Call& call, const float* filter, int64_t group) const {
  const auto inputs = [&](int64_t tile) { return Shared(call) + tile * input_tile_step_; };
  call.ParallelFor(tiles_.count(), workers_, [&](int64_t tile, int worker) {
    TransformInputs(call, group, {tile, 1}, inputs(tile), Local(call, worker, temporary_at_));
  });
  std::atomic<bool> finite = true;
  call.ParallelFor(tile_blocks_.count() * panels_.count(), workers_, [&](int64_t task, int worker) {
    const int64_t panel = task % panels_.count();
    const Range tiles = tile_blocks_[task / panels_.count()], columns = panels_[panel];
    float *sums = Local(call, worker, sums_at_), *temporary = Local(call, worker, temporary_at_);
    Prefetcher ahead;
    if (filter) {
      Multiply(inputs(tiles.begin), tiles.size, {0, depth_blocks_.count()},
               filter + PanelOffset(group, panel), columns.size, sums, ahead);
    }
    for (int64_t i = 0; !filter && i < depth_blocks_.count(); ++i) {
      float* const piece = Local(call, worker, own_at_);
      tiles_.TransformFilter(call, group, depth_blocks_[i], columns, {piece, filter_point_step_},
                             panels_.block, temporary);
      ahead.Clear();
      if (i + 1 < depth_blocks_.count() && tiles_.depth() == c_.in_channels)
        ahead.AddFilter(call, c_, group, depth_blocks_[i + 1], columns);
      Multiply(inputs(tiles.begin), tiles.size, {i, 1}, piece, columns.size, sums, ahead);
    }
    if (!StoreOutputs(call, group, tiles, columns, sums, temporary)) finite = false;
  });
  return finite;
}

}  // namespace convxla::cpu
