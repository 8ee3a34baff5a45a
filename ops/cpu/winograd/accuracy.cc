#include "ops/cpu/winograd/accuracy.h"

#include "ops/cpu/instruction_set.h"

namespace convxla::cpu {

void MarkSwamped(const TileOutputs& tile, Flaws& flaws) {
  const MagnitudesKernel magnitudes = ActiveKernels().magnitudes;
  const int64_t pixels = tile.rows * tile.columns;
  // Most tiles pass at a glance.
  const Magnitudes all = magnitudes(tile.sums, tile.sum_offsets, pixels, tile.channels);
  if (Stands(all.floor, all.largest)) return;

  const auto mixture = [&](int64_t pixel) {
    return (tile.mixes_rows ? 0 : pixel / tile.columns * tile.columns) +
           (tile.mixes_columns ? 0 : pixel % tile.columns);
  };
  constexpr int kMostPixels = 64;
  float own[kMostPixels], largest[kMostPixels] = {};
  for (int64_t i = 0; i < pixels; ++i) {
    own[i] = magnitudes(tile.sums, tile.sum_offsets + i, 1, tile.channels).largest;
    float& most = largest[mixture(i)];
    most = std::isnan(own[i]) ? INFINITY : std::max(most, own[i]);
  }
  for (int64_t i = 0; i < pixels; ++i) {
    if (!Stands(own[i], largest[mixture(i)])) flaws.Mark(tile.result_offsets[i]);
  }
}

}  // namespace convxla::cpu
