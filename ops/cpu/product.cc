#include "ops/cpu/product.h"

namespace convxla::cpu {
namespace {

// Runs the product's panels, each `width` wide, over `rows`. It is changed in place and put back,
// as a copy of fields that were just written would wait for every store before them.
void MultiplyPanels(const ProductKernels& kernels, Product& part, int64_t rows, int64_t width) {
  const int column = (width - 1) >> __builtin_ctz(kernels.lanes);
  const uint32_t most = kernels.tile_rows[column];
  part.to.channels = width;
  const int64_t* const sources = part.row_offsets;
  const int64_t* const targets = part.to.offsets;
  char* const sums = part.sums;
  int64_t done = 0;
  const auto run = [&](int64_t tiles, int64_t tile_rows) {
    if (tiles == 0 || tile_rows == 0) return;
    part.tiles = tiles;
    kernels.tile[tile_rows - 1][column](part);
    done += tiles * tile_rows;
    const int64_t next = done < rows ? done : 0;
    part.row_offsets = sources + next;
    part.sums = sums + next * part.sums_step * kernels.element_bytes;
    if (part.to.stage) part.to.offsets = targets + next;
    if (part.prefetch)
      part.prefetch += tiles * part.panels * part.segment_count * part.length * part.prefetch_step;
  };
  // A tile of few rows waits for its own sums, so a short rest is evened out with the tile before.
  const uint32_t whole = static_cast<uint32_t>(rows) / most, rest = rows - whole * most;
  if (whole == 0 || rest == 0 || 2 * rest > most) {
    run(whole, most);
    run(1, rest);
    return;
  }
  run(whole - 1, most);
  run(1, (most + rest + 1) / 2);
  run(1, (most + rest) / 2);
}

}  // namespace

Split Panels(int64_t channels, const ProductKernels& kernels, bool second_choice) {
  const auto of = [&](int vectors) {
    return Split::Even(channels, vectors * kernels.lanes, kernels.lanes);
  };
  // Three vectors is the next best width with 16 registers and with 32.
  const Split usual = of(kernels.tile_vectors), other = of(std::min(3, kernels.max_tile_vectors));
  const bool other_is_better = CyclesPerStep(kernels, other) < CyclesPerStep(kernels, usual);
  return other_is_better != second_choice ? other : usual;
}

Split AtLeast(int64_t count, const Split& panels, const ProductKernels& kernels) {
  if (panels.count() >= count) return panels;
  return Split::Even(panels.total, std::max<int64_t>(panels.total / count, kernels.lanes),
                     kernels.lanes);
}

double CyclesPerStep(const ProductKernels& kernels, const Split& panels) {
  const auto of_panel = [&](int64_t width) {
    const double vectors = CeilDiv(width, kernels.lanes);
    // With one vector, each product needs a load. Beyond that, loads count for a little.
    return vectors == 1 ? 1.35 : vectors * (vectors == kernels.tile_vectors ? 1 : 1.02);
  };
  const int64_t last = panels.count() - 1;
  return (last * of_panel(panels.block) + of_panel(panels[last].size)) * CyclesPerVector(kernels) *
         kernels.slowness;
}

void PackRows(const Packing& packing, const Gather& rows, void* extra_row) {
  const auto gather_words = ActiveKernels().f32.gather;
  if (!packing.pack) return packing.gather(rows);
  if (packing.parts > 1) {
    constexpr int64_t kAtOnce = 64;
    alignas(64) float ordered[kAtOnce * kAmxSide];
    for (int64_t first = 0; first < rows.rows; first += kAtOnce) {
      const int64_t count = std::min(kAtOnce, rows.rows - first);
      gather_words({static_cast<const float*>(rows.from) + first * rows.row_stride, rows.type,
                    count, rows.row_stride, rows.columns, rows.column_stride, ordered, kAmxSide,
                    kAmxSide});
      packing.pack({ordered, rows.type, count, kAmxSide, kAmxSide, 1,
                    At<uint32_t>(rows.to, 0) + first / 2 * rows.pitch, rows.pitch, kAmxSide, 0,
                    rows.part_pitch},
                   nullptr);
    }
    return;
  }
  const bool has_whole_pairs = rows.type == DType::kBF16 && rows.row_stride == 1 &&
                               rows.rows % 2 == 0 && rows.column_stride % 2 == 0;
  if (!has_whole_pairs) return packing.pack(rows, extra_row);
  // As in an input gradient. They are transposed as 32-bit elements.
  gather_words({rows.from, DType::kF32, rows.rows / 2, 1, rows.columns, rows.column_stride / 2,
                rows.to, rows.pitch, rows.padded_columns});
}

void Multiply(const ProductKernels& kernels, Product& product, int64_t rows, int64_t columns,
              int64_t panel_width) {
  const uint32_t panels = static_cast<uint32_t>(columns) / static_cast<uint32_t>(panel_width);
  const int64_t whole = panels * panel_width;
  product.panels = panels;
  if (panels > 0) MultiplyPanels(kernels, product, rows, panel_width);
  if (whole == columns) return;
  const auto move_on = [&](int64_t sign) {
    product.b += sign * panels * product.panel_bytes;
    product.sums += sign * whole * kernels.element_bytes;
    product.to.channel += sign * whole;
  };
  product.panels = 1;
  move_on(1);
  MultiplyPanels(kernels, product, rows, columns - whole);
  move_on(-1);
}

}  // namespace convxla::cpu
