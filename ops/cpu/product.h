// Matrix products of any size from the kernels' register tiles.
#ifndef OPS_CPU_PRODUCT_H_
#define OPS_CPU_PRODUCT_H_

#include "ops/cpu/blocking.h"

namespace convxla::cpu {

// The single segment of a product whose rows are contiguous.
inline constexpr int64_t kOneSegment[1] = {0};

// Output channels in panels that one register tile covers. The `second_choice` has another width,
// which some processors and shapes do better with.
Split Panels(int64_t channels, const ProductKernels& kernels, bool second_choice = false);

// The same in narrower panels, if that is what it takes to have `count` of them.
Split AtLeast(int64_t count, const Split& panels, const ProductKernels& kernels);

// The cycles of one step of the sum, for each row of a product with those panels.
double CyclesPerStep(const ProductKernels& kernels, const Split& panels);

inline int TileRows(const ProductKernels& kernels, int64_t panel_width) {
  // Lanes are a power of two, and a division would show in a short product's time.
  return kernels.tile_rows[(panel_width - 1) >> __builtin_ctz(kernels.lanes)];
}

// Lays out rows (input channels) by columns of a filter as part of a panel.
void PackRows(const Packing& packing, const Gather& rows, void* extra_row = nullptr);

// Covers `rows` of a product with tiles, and `columns` with panels of which only the last may be
// narrower than `panel_width`. product.prefetch moves on by what was requested.
void Multiply(const ProductKernels& kernels, Product& product, int64_t rows, int64_t columns,
              int64_t panel_width);

}  // namespace convxla::cpu

#endif  // OPS_CPU_PRODUCT_H_
