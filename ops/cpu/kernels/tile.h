// The register tile of the matrix products, for any element type.
#ifndef OPS_CPU_KERNELS_TILE_H_
#define OPS_CPU_KERNELS_TILE_H_

#include "ops/cpu/kernels/epilogue.h"

HWY_BEFORE_NAMESPACE();
namespace convxla::cpu::CONVXLA_ISA {
namespace {

// The sums, a row of b and one factor of a fill the registers. Only float32 and the processor's own
// dot products get every shape: the others would add more to the build's time than they gain.
template <class Arithmetic>
constexpr int TileRows(int vectors) {
  return HWY_MIN(Arithmetic::kIsMain ? kMaxTileRows : 6, (kRegisters - vectors - 1) / vectors);
}
template <class Arithmetic>
constexpr int kMaxVectors = Arithmetic::kIsMain && !kManyRegisters ? 3 : kTileVectors;

// Hides a loop's variable from the optimiser, which would otherwise derive a dozen others from it,
// spill them, and work out their last values by multiplication.
template <class T>
HWY_INLINE T Opaque(T value) {
  asm("" : "+r"(value));
  return value;
}

// How the loop over the sum is written. Each has a function of its own, as between two short tiles
// every test and every spilled variable shows.
enum class Steps {
  kAny,
  // a_step is 1 and b is packed. Unrolling then removes a fifth of the instructions, which shows
  // when two threads share a core. Every other step requests a line.
  kPacked,
  kListed,  // As kPacked, but each segment is one step, and nothing is requested.
};

// Arithmetic has the type T of elements and sums, kIsMain, kExtraRow, and MulAdd(a, b, sum).
// Results of its type Out, which is kOutType, are finished in registers, unless that is void.
template <class Arithmetic, int kRows, int kVectors, Steps kSteps>
HWY_NOINLINE void MultiplyTilesBy(const Product& p) {
  using T = typename Arithmetic::T;
  const hn::ScalableTag<T> d;
  using V = hn::Vec<decltype(d)>;
  constexpr int kWidth = hn::MaxLanes(d), kColumns = kVectors * kWidth;
  V sums[kRows][kVectors];
  const auto each = [&](auto step) __attribute__((always_inline)) {
    CONVXLA_UNROLL for (int r = 0; r < kRows; ++r) {
      CONVXLA_UNROLL for (int v = 0; v < kVectors; ++v) step(sums[r][v], r, v);
    }
  };
  const auto request = [&](auto row_start) __attribute__((always_inline)) {
    each([&](V&, int r, int v) {
      if (v * kWidth * sizeof(*row_start(r)) % 64 == 0)
        __builtin_prefetch(row_start(r) + v * kWidth);
    });
  };
  const OutputStage* const stage = p.to.stage;
  using Out = typename Arithmetic::Out;
  constexpr bool kCanFinish =
      Arithmetic::kIsMain || (!hwy::IsSame<Out, void>() && kRows == TileRows<Arithmetic>(kVectors));
  const bool finishes_in_registers = kCanFinish && stage && stage->type == Arithmetic::kOutType &&
                                     (!stage->side_input || stage->side_type == stage->type);
  const int64_t last_lanes = p.to.channels - (kColumns - kWidth);
  const int64_t a_step = kSteps == Steps::kAny ? p.a_step : 1;
  const int64_t b_step = kSteps == Steps::kAny ? p.b_step : kColumns;
  uintptr_t ahead = reinterpret_cast<uintptr_t>(p.prefetch ? p.prefetch : p.b);
  const int64_t ahead_step = p.prefetch ? p.prefetch_step * (kSteps == Steps::kAny ? 1 : 2) : 0;
  const int64_t* const segments_end = p.segments + p.segment_count;
  const int64_t columns_end = p.panels * kColumns;

  for (int64_t row = 0; row < p.tiles * kRows; row = Opaque(row + kRows)) {
    const T* a[kRows];
    CONVXLA_UNROLL for (int r = 0; r < kRows; ++r) {
      a[r] = reinterpret_cast<const T*>(p.a + p.row_offsets[row + r]);
    }
    const char* panel = p.b;
    for (int64_t column = 0; column != columns_end; column += kColumns, panel += p.panel_bytes) {
      // Gives the address of a row of sums in memory.
      const auto stored = [&]() __attribute__((always_inline)) {
        const int64_t step = Opaque(p.sums_step);
        T* const first = reinterpret_cast<T*>(p.sums) + row * step + column;
        return [=](int r) { return first + r * step; };
      };
      if (p.accumulate) request(stored());
      each([&](V& sum, int, int) { sum = hn::Zero(d); });
      const T* b = reinterpret_cast<const T*>(panel);
      if constexpr (Arithmetic::kExtraRow) {
        each([&](V& sum, int, int v) { sum = hn::LoadU(d, b + v * kWidth); });
        b += b_step;
      }
      const auto multiply = [&](int64_t at, const T* row_of_b) __attribute__((always_inline)) {
        V columns[kVectors];
        CONVXLA_UNROLL for (int v = 0; v < kVectors; ++v) {
          columns[v] = hn::LoadU(d, row_of_b + v * kWidth);
        }
        CONVXLA_UNROLL for (int r = 0; r < kRows; ++r) {
          const V factor = hn::Set(d, a[r][at]);
          CONVXLA_UNROLL for (int v = 0; v < kVectors; ++v) {
            sums[r][v] = Arithmetic::MulAdd(factor, columns[v], sums[r][v]);
          }
        }
      };
      const auto fetch = [&]() __attribute__((always_inline)) {
        __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
        ahead = Opaque(ahead + ahead_step);
      };
      const int64_t* segment = p.segments;
      do {
        int64_t at = *segment;
        if constexpr (kSteps == Steps::kListed) {
          multiply(at, b);
          b += b_step;
        } else {
          const int64_t end = at + p.length * a_step;
          const auto advance = [&](int steps) __attribute__((always_inline)) {
            at = Opaque(at + steps * a_step);
            b = Opaque(b + steps * b_step);
          };
          for (; kSteps == Steps::kPacked && at < end - 3; advance(4)) {
            CONVXLA_UNROLL for (int i = 0; i < 4; ++i) {
              if (i % 2 == 0) fetch();
              multiply(at + i, b + i * kColumns);
            }
          }
          for (; at != end; advance(1)) {
            if (kSteps == Steps::kAny) fetch();
            multiply(at, b);
          }
        }
      } while (++segment != segments_end);

      // Adding the earlier sums last, not first, keeps long reductions accurate.
      if (p.accumulate) {
        each([&, from = stored()](V& sum, int r, int v) {
          sum = hn::Add(sum, hn::LoadU(d, from(r) + v * kWidth));
        });
      }
      if constexpr (Arithmetic::kExtraRow) {
        if (stage)
          each([&](V& sum, int, int) { sum = hn::BitCast(d, hn::ConvertTo(Floats(), sum)); });
      }
      if constexpr (kCanFinish) {
        if (finishes_in_registers) {
          const int64_t channel = p.to.channel + column;
          const int64_t* const offsets = Opaque(p.to.offsets + row);
          const auto offset_of = [&](int r) { return offsets[r]; };
          const auto request_later = [&](const void* data) __attribute__((always_inline)) {
            const Out* const later = static_cast<const Out*>(data) + channel + p.result_lead;
            request([&](int r) { return later + offset_of(r); });
          };
          if (p.result_lead) {
            request_later(stage->data);
            if (stage->side_input) request_later(stage->side_input);
          }
          if constexpr (kIsFloat<T>) {
            FinishBlock<Out, Out, true>(sums, *stage, offset_of, channel, last_lanes);
          } else {
            Vector values[kRows][kVectors];
            each([&](V& sum, int r, int v) { values[r][v] = hn::BitCast(Floats(), sum); });
            FinishBlock<Out, Out, true>(values, *stage, offset_of, channel, last_lanes);
          }
          continue;
        }
      }
      each([&, to = stored()](V& sum, int r, int v) { hn::StoreU(sum, d, to(r) + v * kWidth); });
    }
    if (stage && !finishes_in_registers) {
      stage->store(reinterpret_cast<const float*>(p.sums) + row * p.sums_step, p.sums_step, kRows,
                   {stage, p.to.offsets + row, p.to.channel, p.panels * p.to.channels});
    }
  }
}

template <class Arithmetic, int kRows, int kVectors>
void MultiplyTiles(const Product& p) {
  if constexpr (Arithmetic::kIsMain && kRows == TileRows<Arithmetic>(kVectors)) {
    if (p.a_step == 1 && p.b_step == kVectors * kLanes) {
      if (p.length == 1) return MultiplyTilesBy<Arithmetic, kRows, kVectors, Steps::kListed>(p);
      if (!p.prefetch || p.prefetch_step <= 32)
        return MultiplyTilesBy<Arithmetic, kRows, kVectors, Steps::kPacked>(p);
    }
  }
  MultiplyTilesBy<Arithmetic, kRows, kVectors, Steps::kAny>(p);
}

template <class Arithmetic, int kVectors = kMaxVectors<Arithmetic>,
          int kRows = TileRows<Arithmetic>(kVectors)>
void AddTiles(ProductKernels& kernels) {
  using T = typename Arithmetic::T;
  kernels.tile[kRows - 1][kVectors - 1] = MultiplyTiles<Arithmetic, kRows, kVectors>;
  kernels.tile_rows[kVectors - 1] = TileRows<Arithmetic>(kVectors);
  static_assert(kRowsOfAllTiles % TileRows<Arithmetic>(kVectors) == 0);
  if constexpr (kRows > 1) {
    AddTiles<Arithmetic, kVectors, kRows - 1>(kernels);
  } else if constexpr (kVectors > 1) {
    AddTiles<Arithmetic, kVectors - 1>(kernels);
  } else {
    kernels.element_bytes = sizeof(T);
    kernels.lanes = kLanes * sizeof(float) / sizeof(T);
    kernels.tile_vectors = kTileVectors;
    kernels.max_tile_vectors = kMaxVectors<Arithmetic>;
    kernels.slowness = 1;
  }
}

}  // namespace
}  // namespace convxla::cpu::CONVXLA_ISA
HWY_AFTER_NAMESPACE();

#endif  // OPS_CPU_KERNELS_TILE_H_
