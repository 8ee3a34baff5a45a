#include "ops/cpu/direct/patch.h"

#include <cstring>

namespace convxla::cpu {

PixelBlocks::PixelBlocks(const Correlation& c, int64_t max_pixels, int64_t unit) {
  const int64_t height = c.axes[1].output, width = c.axes[2].output;
  // A few rows of a wide image share more input than one long row does.
  const int64_t least_rows = std::min({height, c.axes[1].taps, int64_t{4}});
  columns_ = Split::Even(width, max_pixels / least_rows,
                         max_pixels / least_rows >= 2 * unit ? unit : unit / 4);
  columns_.block = std::min(columns_.block, width);
  rows_ = Split::Even(height, max_pixels / columns_.block);
  planes_ = Split::Even(c.planes(), max_pixels / (height * width));
}

Patch::Patch(const Correlation& c, const Packing& kernels, const PixelBlock& largest, int64_t pitch,
             bool in_place)
    : c_(&c), kernels_(&kernels), in_place_(in_place) {
  const int64_t outputs[] = {1, largest.rows.size, largest.columns.size};
  double step = pitch;
  for (int i = 2; i >= 0; --i) {
    const CorrelationAxis& axis = c.axes[i];
    axes_[i] = {axis.stride, axis.dilation, false};
    if (in_place) {
      steps_[i] = axis.input_step / kernels.channels_per_element;
      continue;
    }
    const int64_t several = std::max<int64_t>(outputs[i], 2);
    if (i == 0 || Extent(i, several) > several * axis.taps) axes_[i] = {axis.taps, 1, true};
    steps_[i] = static_cast<int64_t>(std::min(step, 0x1p52));
    step *= Extent(i, outputs[i]);
  }
  elements_ = in_place ? 0 : step * largest.planes.size;
}

bool Patch::ReadsPadding(const Correlation& c, const PixelBlock& block) {
  return c.axes[0].reads_padding() || c.axes[1].reads_padding(block.rows.begin, block.rows.end()) ||
         c.axes[2].reads_padding(block.columns.begin, block.columns.end());
}

int64_t Patch::RowOffset(const PixelBlock& block, int64_t plane, int64_t row) const {
  if (!in_place_)
    return plane * axes_[0].per_output * steps_[0] + row * axes_[1].per_output * steps_[1];
  const auto& axes = c_->axes;
  return c_->InputPlaneOffset(block.planes.begin + plane, 0) / kernels_->channels_per_element +
         ((block.rows.begin + row) * axes[1].stride - axes[1].pad) * steps_[1] +
         (block.columns.begin * axes[2].stride - axes[2].pad) * steps_[2];
}

int64_t Patch::TapOffset(int64_t tap) const {
  int64_t offset = 0;
  for (int i = 2; i >= 0; tap /= c_->axes[i--].taps) {
    offset += tap % c_->axes[i].taps * axes_[i].per_tap * steps_[i];
  }
  return offset;
}

void Patch::FillRow(const Call& call, int64_t from, Range columns, Range channels, char* to) const {
  const CorrelationAxis& width = c_->axes[2];
  const Packing& kernels = *kernels_;
  const int64_t pixel_bytes = steps_[2] * kernels.element_bytes;
  const int padding = call.padding_value() + kernels.input_offset;
  // Copies `count` pixels, `stride` apart from `first` on, to every `spacing`-th position.
  const auto copy = [&](int64_t first, int64_t count, int64_t stride, int64_t spacing,
                        char* start) {
    const int64_t low = std::clamp<int64_t>(CeilDiv(-first, stride), 0, count);
    const int64_t high =
        from < 0 ? low : std::clamp(CeilDiv(width.input - first, stride), low, count);
    const auto zero = [&](int64_t begin, int64_t end) {
      const int64_t run = spacing == 1 ? end - begin : 1;
      for (int64_t x = begin; x < end; x += run) {
        char* const first = start + x * spacing * pixel_bytes;
        if (padding == 0 || kernels.channels_per_element == 4) {
          for (int part = 0; part < kernels.parts; ++part)
            std::memset(first + part * part_pitch() * kernels.element_bytes, padding,
                        run * pixel_bytes);
        } else {
          std::fill_n(reinterpret_cast<int16_t*>(first), run * pixel_bytes / 2, padding);
        }
      }
    };
    zero(0, low);
    if (high > low) {
      kernels.gather(
          {call.input(from + (first + low * stride) * width.input_step), call.problem().type,
           high - low, high - low > 1 ? stride * width.input_step : 0, channels.size,
           c_->input_channel_step, start + low * spacing * pixel_bytes, spacing * steps_[2],
           channels.size, c_->batch * c_->input_image_step, part_pitch()});
    }
    zero(high, count);
  };
  const int64_t first = columns.begin * width.stride - width.pad;
  if (!axes_[2].by_window) return copy(first, Extent(2, columns.size), 1, 1, to);
  for (int64_t tap = 0; tap < width.taps; ++tap) {
    copy(first + tap * width.dilation, columns.size, width.stride, width.taps,
         to + tap * pixel_bytes);
  }
}

const char* Patch::Fill(const Call& call, const PixelBlock& block, Range channels,
                        char* buffer) const {
  if (in_place_) return static_cast<const char*>(call.input(channels.begin));
  const CorrelationAxis& height = c_->axes[1];
  const int64_t bytes = kernels_->element_bytes;
  const int64_t depth_taps = c_->axes[0].taps, rows = Extent(1, block.rows.size);
  for (int64_t slice = 0; slice < block.planes.size * depth_taps; ++slice) {
    const int64_t plane =
        c_->InputPlaneOffset(block.planes.begin + slice / depth_taps, slice % depth_taps);
    for (int64_t i = 0; i < rows; ++i) {
      const int64_t row =
          block.rows.begin * height.stride - height.pad +
          (axes_[1].by_window ? i / height.taps * height.stride + i % height.taps * height.dilation
                              : i);
      const bool inside = plane >= 0 && row >= 0 && row < height.input;
      FillRow(
          call,
          inside ? plane + row * height.input_step + channels.begin * c_->input_channel_step : -1,
          block.columns, channels, buffer + (slice * steps_[0] + i * steps_[1]) * bytes);
    }
  }
  return buffer;
}

}  // namespace convxla::cpu
