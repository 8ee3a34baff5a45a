// A warp's tile of a matrix product on tensor cores: kRows by 32 sums, from two slices in shared
// memory. A slice has the sum along its lines or down its columns, as its tensor has in memory.
#ifndef OPS_GPU_KERNELS_WARP_TILES_H_
#define OPS_GPU_KERNELS_WARP_TILES_H_

#include "ops/gpu/kernels/vectors.h"

namespace convxla::gpu::kernels {

CONVXLA_DEVICE int Lane() { return Thread() & 31; }

template <bool kIsAlong, int kElementsApart>
struct SliceForm {
  static constexpr bool kAlong = kIsAlong;
  static constexpr int kPitch = kElementsApart;
  // Of a term of the sum, in a row of the left matrix or a column of the right one.
  static CONVXLA_DEVICE int Offset(int index, int term) {
    return kAlong ? index * kPitch + term : term * kPitch + index;
  }
};

// For float16 and bfloat16. Either form of slice is read as it lies.
template <int kType, int kRows, class Left, class Right>
class WarpTile {
 public:
  using Element = Half;
  static constexpr int kTermsAtOnce = 16;

  // Where a column goes in a right slice that has the sum along its lines.
  static CONVXLA_DEVICE int Slot(int column) { return column; }

  // Adds kTermsAtOnce terms. Each pointer is at the first of them, in the tile's first row or
  // column.
  CONVXLA_DEVICE void Step(const Half* left_slice, const Half* right_slice) {
    // Each lane names one line of one of four 8x8 matrices.
    const int line = Lane() & 7, matrix = Lane() >> 3;
    unsigned left[kRows / 16][4], right[4][2];
    CONVXLA_UNROLL
    for (int i = 0; i < kRows / 16; ++i) {
      LoadMatrices(
          left_slice + Left::Offset(i * 16 + matrix % 2 * 8, matrix / 2 * 8) + line * Left::kPitch,
          !Left::kAlong, left[i]);
    }
    CONVXLA_UNROLL
    for (int half = 0; half < 2; ++half) {
      unsigned four[4];
      LoadMatrices(right_slice + Right::Offset(matrix * 8, half * 8) + line * Right::kPitch,
                   !Right::kAlong, four);
      CONVXLA_UNROLL
      for (int j = 0; j < 4; ++j) right[j][half] = four[j];
    }
    CONVXLA_UNROLL
    for (int i = 0; i < kRows / 16; ++i) {
      CONVXLA_UNROLL
      for (int j = 0; j < 4; ++j) MultiplyAdd(kType == kBF16, left[i], right[j], sums_[i][j]);
    }
  }

  // To a row-major matrix in shared memory.
  CONVXLA_DEVICE void Store(float* corner, int pitch) const {
    CONVXLA_UNROLL
    for (int i = 0; i < kRows / 8; ++i) {
      CONVXLA_UNROLL
      for (int j = 0; j < 4; ++j) {
        const float* const pair = sums_[i / 2][j] + i % 2 * 2;
        StoreVector<kF32>(corner, (i * 8 + (Lane() >> 2)) * pitch + j * 8 + (Lane() & 3) * 2,
                          Vector<2>{{pair[0], pair[1]}});
      }
    }
  }

 private:
  float sums_[kRows / 16][4][4] = {};
};

// For TF32, which has no transposing load. Column c of an instruction's tile j is the warp's column
// 4 * c + j, so that a thread reads four tiles' worth at once and ends with 8 adjacent columns.
template <int kRows, class Left, class Right>
class WarpTile<kF32, kRows, Left, Right> {
 public:
  using Element = float;
  static constexpr int kTermsAtOnce = 8;

  static CONVXLA_DEVICE int Slot(int column) {
    return (column & ~31) + (column & 3) * 8 + (column >> 2 & 7);
  }

  CONVXLA_DEVICE void Step(const float* left_slice, const float* right_slice) {
    const int lane = Lane(), down = lane & 3, across = (lane >> 2) * 4;
    float left[kRows / 16][4], right[4][2];
    CONVXLA_UNROLL
    for (int i = 0; i < kRows / 16; ++i) {
      if constexpr (Left::kAlong) {
        LoadMatrices(left_slice + Left::Offset(i * 16 + (lane & 15), (lane >> 4) * 4), left[i]);
      } else {
        // Of 32 rows, a thread has 4 adjacent ones.
        const auto four =
            LoadVector<kF32, 4>(left_slice, Left::Offset(i / 2 * 32 + across, down + i % 2 * 4));
        CONVXLA_UNROLL
        for (int l = 0; l < 4; ++l) left[i / 2 * 2 + l / 2][i % 2 * 2 + l % 2] = four.lanes[l];
      }
    }
    CONVXLA_UNROLL
    for (int half = 0; half < 2; ++half) {
      Vector<4> four;
      if constexpr (Right::kAlong) {
        LoadMatrices(right_slice + Right::Offset(lane, half * 4), four.lanes);
      } else {
        four = LoadVector<kF32, 4>(right_slice, Right::Offset(across, down + half * 4));
      }
      CONVXLA_UNROLL
      for (int j = 0; j < 4; ++j) right[j][half] = Round(four.lanes[j]);
    }
    CONVXLA_UNROLL
    for (int i = 0; i < kRows / 16; ++i) {
      CONVXLA_UNROLL
      for (float& x : left[i]) x = Round(x);
      CONVXLA_UNROLL
      for (int j = 0; j < 4; ++j) MultiplyAdd(left[i], right[j], sums_[i][j]);
    }
  }

  CONVXLA_DEVICE void Store(float* corner, int pitch) const {
    CONVXLA_UNROLL
    for (int i = 0; i < kRows / 16; ++i) {
      CONVXLA_UNROLL
      for (int e = 0; e < 4; ++e) {
        const int row = Left::kAlong ? i * 16 + e / 2 * 8 + (Lane() >> 2)
                                     : i / 2 * 32 + (Lane() >> 2) * 4 + i % 2 * 2 + e / 2;
        StoreVector<kF32>(
            corner, row * pitch + (Lane() & 3) * 8 + e % 2 * 4,
            Vector<4>{{sums_[i][0][e], sums_[i][1][e], sums_[i][2][e], sums_[i][3][e]}});
      }
    }
  }

 private:
  // Tensor cores drop the low 13 bits. Growing a number first, by less than its last bit that is
  // kept, takes the bias out of that, and leaves alone those that TF32 holds exactly.
  static CONVXLA_DEVICE float Round(float x) { return x * (1 + 0x1.7p-12f); }

  float sums_[kRows / 16][4][4] = {};
};

}  // namespace convxla::gpu::kernels

#endif  // OPS_GPU_KERNELS_WARP_TILES_H_
