// Finds the results of Winograd's transforms that rounding has swamped.
//
// A transform mixes all of a tile, so its error is about a millionth of the largest value there,
// and an infinity or a NaN spreads. That shows where data marks its holes with -9999 or 1e20.
#ifndef OPS_CPU_WINOGRAD_ACCURACY_H_
#define OPS_CPU_WINOGRAD_ACCURACY_H_

#include <cmath>
#include <limits>

#include "ops/cpu/call.h"

namespace convxla::cpu {

// Whether a result of some magnitude can be trusted if it was mixed with values up to `largest`. A
// lower ratio would have ordinary data computed twice.
inline bool Stands(float magnitude, float largest) {
  constexpr float kMostRatio = 64;
  return largest <= std::numeric_limits<float>::max() && magnitude >= largest / kMostRatio;
}

// The outputs of one tile, for some channels.
struct TileOutputs {
  const float* sums;
  const int64_t *sum_offsets, *result_offsets;  // Of each pixel, row after row.
  int64_t rows, columns, channels;
  // Whether its rows, and its columns, are mixed with one another.
  bool mixes_rows, mixes_columns;
};

// Marks those that do not stand. A pixel's fate depends only on those that it was mixed with.
void MarkSwamped(const TileOutputs& tile, Flaws& flaws);

// A filter gradient is a small difference of large sums if the output's gradient is zero wherever a
// window has a large value, as under a masked loss.
struct Cancellation {
  float largest_sum = 0, largest_result = 0;

  void Add(const Cancellation& other) {
    largest_sum = Larger(largest_sum, other.largest_sum);
    largest_result = Larger(largest_result, other.largest_result);
  }
  bool is_harmless() const {
    return std::isfinite(largest_result) && Stands(largest_result, largest_sum);
  }

 private:
  static float Larger(float a, float b) { return a > b || std::isnan(a) ? a : b; }
};

}  // namespace convxla::cpu

#endif  // OPS_CPU_WINOGRAD_ACCURACY_H_
