// The input under a block of output pixels, copied to where it stays in cache: converted, with
// channels last and with its padding written out. Unlike im2col, windows go on sharing pixels.
#ifndef OPS_CPU_DIRECT_PATCH_H_
#define OPS_CPU_DIRECT_PATCH_H_

#include "ops/cpu/blocking.h"
#include "ops/cpu/call.h"

namespace convxla::cpu {

// The output's pixels in rectangular blocks.
class PixelBlocks {
 public:
  PixelBlocks() = default;
  // Where rows are cut and long enough, that is at multiples of `unit`.
  PixelBlocks(const Correlation& c, int64_t max_pixels, int64_t unit = kRowsOfAllTiles);

  int64_t count() const { return planes_.count() * rows_.count() * columns_.count(); }
  PixelBlock operator[](int64_t i) const {
    const int64_t row = i / columns_.count();
    return {planes_[row / rows_.count()], rows_[row % rows_.count()],
            columns_[i % columns_.count()]};
  }

 private:
  Split planes_, rows_, columns_;
};

// Offsets count the kernels' elements.
class Patch {
 public:
  Patch() = default;
  // For blocks no larger than `largest`, with `pitch` elements for each pixel. With `in_place` the
  // patch is the input itself and nothing is copied.
  Patch(const Correlation& c, const Packing& kernels, const PixelBlock& largest, int64_t pitch,
        bool in_place);

  // Whether the input is already in the form that the kernels read, padding aside.
  static bool CanBeInPlace(const Correlation& c, const Packing& kernels, DType type) {
    return SizeOf(type) * kernels.channels_per_element == kernels.element_bytes &&
           kernels.input_offset == 0 && c.in_channels % kernels.channels_per_element == 0 &&
           c.input_channel_step == 1;
  }
  static bool ReadsPadding(const Correlation& c, const PixelBlock& block);

  bool in_place() const { return in_place_; }
  double elements() const { return elements_; }  // Of each part.
  int64_t part_pitch() const { return SpreadPitch(std::min(elements_, 0x1p52)); }

  // Copies some of the input's channels to `buffer`, and returns the patch's origin.
  const char* Fill(const Call& call, const PixelBlock& block, Range channels, char* buffer) const;

  // What a tap sees for a pixel is at origin + RowOffset() + column * column_step() + TapOffset(),
  // with the plane, row and column counted within the block.
  int64_t RowOffset(const PixelBlock& block, int64_t plane, int64_t row) const;
  int64_t column_step() const { return axes_[2].per_output * steps_[2]; }
  int64_t TapOffset(int64_t tap) const;
  int64_t width_tap_step() const { return axes_[2].per_tap * steps_[2]; }

 private:
  // Output x and tap t meet at position x * per_output + t * per_tap. An axis holds the whole span
  // of the input, or, where a stride or dilation leaves that mostly unused, each window by itself.
  struct PatchAxis {
    int64_t per_output, per_tap;
    bool by_window;
  };
  int64_t Extent(int axis, int64_t outputs) const {
    return (outputs - 1) * axes_[axis].per_output +
           (c_->axes[axis].taps - 1) * axes_[axis].per_tap + 1;
  }
  void FillRow(const Call& call, int64_t from, Range columns, Range channels, char* to) const;

  const Correlation* c_ = nullptr;
  const Packing* kernels_ = nullptr;
  bool in_place_ = false;
  std::array<PatchAxis, 3> axes_{};
  std::array<int64_t, 3> steps_{};
  double elements_ = 0;
};

}  // namespace convxla::cpu

#endif  // OPS_CPU_DIRECT_PATCH_H_
