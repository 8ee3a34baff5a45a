// Convolution as a matrix product on tensor cores, straight from channels-last images and HWIO
// filters. The matrices are gathered into shared memory, a slice of the sum at a time:
//
//                    rows            columns          sum over
//   forward          output pixels   output channels  taps and input channels
//   input gradient   input pixels    input channels   taps and output channels
//   filter gradient  taps and input  output channels  output pixels
//                    channels
//
// A strided input gradient is one product for each phase of the stride, over that phase's taps. A
// long sum with few tiles is split into parts, which SumParts then adds up.
#ifndef OPS_GPU_KERNELS_IMPLICIT_GEMM_H_
#define OPS_GPU_KERNELS_IMPLICIT_GEMM_H_

#include "ops/gpu/kernels/warp_tiles.h"

namespace convxla::gpu::kernels {

constexpr int kMostPhases = 4;
constexpr int kStages = 3;

// With pixel p and tap t of a phase, the image is read at p * step + origin + t * tap_step, and
// the filter at first_tap + t * tap_stride. The result is at p * phases + phase.
struct GemmAxis {
  struct Phase {
    Divisor pixels, taps;
    int origin, first_tap;
  } phase[kMostPhases];
  Divisor phases;
  int image_size, result_size, filter_size, step, tap_step, tap_stride;
};

struct GemmArguments {
  const void* image;         // What the rows are gathered from.
  const void* other;         // The filter, or for its gradient the output.
  EpilogueArguments result;  // With several parts, its output is room for them.
  GemmAxis y, x;
  Divisor depth;  // The image's channels in a group.
  Divisor column_tiles, parts;
  int batch, columns, groups;
};

// What a block has in shared memory, in elements. The paddings keep a warp's accesses on different
// banks.
struct GemmRoom {
  int kind, type, rows, columns, image_lanes;

  constexpr int element_bytes() const { return type == kF32 ? 4 : 2; }
  // A slice has 128 bytes of the sum; or half that where each half is copied alone, as a thread
  // would then have too many places to keep in registers.
  constexpr int depth() const { return type != kF32 && image_lanes > 1 ? 64 : 32; }
  constexpr bool left_along() const { return kind != kBackwardFilter; }
  constexpr bool right_along() const { return kind == kBackwardInput; }
  constexpr int Pitch(int size, bool along) const {
    return along ? depth() + 16 / element_bytes() : size + 8;
  }
  constexpr int Slice(int size, bool along) const {
    return (along ? size : depth()) * Pitch(size, along);
  }
  constexpr int stage() const { return Slice(rows, left_along()) + Slice(columns, right_along()); }
  // The sums take the stages' place in the end.
  constexpr int sums_pitch() const { return columns + (type == kF32 ? 4 : 8); }
  constexpr int bytes() const {
    const int stages = kStages * stage() * element_bytes(), sums = 4 * rows * sums_pitch();
    return stages > sums ? stages : sums;
  }
};

// A block computes kRows by kColumns, and each warp kWarpRows by 32 of that. kImageLanes and
// kOtherLanes elements are read at a time, and kResultLanes written.
template <int kKind, int kType, int kRows, int kColumns, int kWarpRows, int kImageLanes,
          int kOtherLanes, int kResultLanes>
class ImplicitGemm {
 public:
  using Arguments = GemmArguments;

  static CONVXLA_DEVICE void Run(const Arguments& a) {
    int group = Block(1), phase = Block(2);
    const int column = a.column_tiles.Split(group) * kColumns, part = a.parts.Split(phase);
    const int phase_x = a.x.phases.Split(phase);
    ImplicitGemm block(a, group, column, phase, phase_x);
    if (block.row_ >= block.rows_) return;
    block.Multiply(part);
    block.Write(part);
  }

 private:
  static constexpr bool kIsFilter = kKind == kBackwardFilter, kIsInput = kKind == kBackwardInput;
  static constexpr int kThreads = kRows / kWarpRows * kColumns;
  static constexpr GemmRoom kRoom{kKind, kType, kRows, kColumns, kImageLanes};
  static constexpr int kSliceDepth = kRoom.depth(), kStageElements = kRoom.stage();
  static constexpr int kLeftElements = kRoom.Slice(kRows, !kIsFilter);
  static constexpr int kSumsPitch = kRoom.sums_pitch();
  using LeftForm = SliceForm<!kIsFilter, kRoom.Pitch(kRows, !kIsFilter)>;
  using RightForm = SliceForm<kIsInput, kRoom.Pitch(kColumns, kIsInput)>;
  using Tile = WarpTile<kType, kWarpRows, LeftForm, RightForm>;
  using Element = typename Tile::Element;
  // Far enough out that no tap brings it back in.
  static constexpr int kOutside = -(1 << 30);

  // A thread copies at one offset in every kStep-th line of a slice.
  template <int kLines, int kLength, int kLanes>
  struct Share {
    static constexpr int kAcross = kLength / kLanes, kStep = kThreads / kAcross;
    static constexpr int kCount = kLines / kStep;
    static_assert(kThreads % kAcross == 0 && kLines % kStep == 0);
    static CONVXLA_DEVICE int Offset() {
      return static_cast<unsigned>(Thread()) % kAcross * kLanes;
    }
    static CONVXLA_DEVICE int Line(int i) {
      return static_cast<unsigned>(Thread()) / kAcross + i * kStep;
    }
  };
  using Left = Share<kIsFilter ? kSliceDepth : kRows, kIsFilter ? kRows : kSliceDepth, kImageLanes>;
  using Right =
      Share<kIsInput ? kColumns : kSliceDepth, kIsInput ? kSliceDepth : kColumns, kOtherLanes>;

  // A pixel's and a tap's places add up to one in the image.
  struct Place {
    int y, x;
    unsigned offset;
  };

  CONVXLA_DEVICE ImplicitGemm(const Arguments& a, int group, int column, int phase_y, int phase_x)
      : a_(a),
        y_(a.y.phase[kIsInput ? phase_y : 0]),
        x_(a.x.phase[kIsInput ? phase_x : 0]),
        phase_y_(phase_y),
        phase_x_(phase_x),
        group_(group),
        row_(Block(0) * kRows),
        column_(column),
        pixels_(a.batch * y_.pixels.value * x_.pixels.value),
        terms_(y_.taps.value * x_.taps.value * a.depth.value),
        rows_(kIsFilter ? terms_ : pixels_) {}

  CONVXLA_DEVICE unsigned ImageOffset(unsigned y, unsigned x) const {
    return (y * a_.x.image_size + x) * (a_.depth.value * a_.groups);
  }
  CONVXLA_DEVICE Place PixelPlace(int pixel) const {
    int image = pixel;
    const int x = x_.pixels.Split(image) * a_.x.step + x_.origin;
    const int y = y_.pixels.Split(image) * a_.y.step + y_.origin;
    return {pixel < pixels_ ? y : kOutside, x, ImageOffset(1u * image * a_.y.image_size + y, x)};
  }
  // Also gives where the input gradient finds the term in the filter.
  CONVXLA_DEVICE Place TermPlace(int term, unsigned& in_filter) const {
    int tap_y = term;
    const int channel = group_ * a_.depth.value + a_.depth.Split(tap_y),
              tap_x = x_.taps.Split(tap_y);
    const unsigned tap = (y_.first_tap + 1u * tap_y * a_.y.tap_stride) * a_.x.filter_size +
                         x_.first_tap + tap_x * a_.x.tap_stride;
    in_filter = tap * a_.columns * a_.depth.value * a_.groups + channel;
    const int y = tap_y * a_.y.tap_step, x = tap_x * a_.x.tap_step;
    return {y, term < terms_ ? x : kOutside, ImageOffset(y, x) + channel};
  }

  static CONVXLA_DEVICE void Copy(Element* to, const void* tensor, unsigned offset, int lanes,
                                  bool valid) {
    const Element* const from = static_cast<const Element*>(tensor) + (valid ? offset : 0);
    if (lanes * sizeof(Element) >= 4) return CopyAsync(to, from, lanes * sizeof(Element), valid);
    *to = valid ? *from : 0;
  }

  // Starts the copies of the slice whose first term is `first`.
  CONVXLA_DEVICE void Fetch(int first, Element* stage) const {
    unsigned in_filter = 0;
    const Place term = kIsFilter ? places_[0] : TermPlace(first + Left::Offset(), in_filter);
    CONVXLA_UNROLL
    for (int i = 0; i < Left::kCount; ++i) {
      const Place pixel =
          kIsFilter ? PixelPlace(first + Left::Line(i)) : places_[kIsFilter ? 0 : i];
      Copy(stage + Left::Line(i) * LeftForm::kPitch + Left::Offset(), a_.image,
           pixel.offset + term.offset, kImageLanes,
           Within(pixel.y + term.y, a_.y.image_size) & Within(pixel.x + term.x, a_.x.image_size));
    }
    Element* const right = stage + kLeftElements + Right::Offset();
    CONVXLA_UNROLL
    for (int i = 0; i < Right::kCount; ++i) {
      const int line = Right::Line(i);
      if constexpr (kIsInput) {
        static_assert(kImageLanes == kOtherLanes);
        Copy(right + Tile::Slot(line) * RightForm::kPitch, a_.other,
             in_filter + 1u * (column_ + line) * a_.depth.value * a_.groups, kOtherLanes,
             (term.x != kOutside) & (column_ + line < a_.columns));
      } else {
        const int column = column_ + Right::Offset();
        Copy(right + line * RightForm::kPitch, a_.other,
             (1u * (first + line) * a_.groups + group_) * a_.columns + column, kOtherLanes,
             (first + line < (kIsFilter ? pixels_ : terms_)) & (column < a_.columns));
      }
    }
  }

  static CONVXLA_DEVICE Element* Stage(int number) {
    return reinterpret_cast<Element*>(Shared()) + number * kStageElements;
  }
  static CONVXLA_DEVICE int WarpRow() { return (Thread() >> 5) / (kColumns / 32) * kWarpRows; }
  static CONVXLA_DEVICE int WarpColumn() { return (Thread() >> 5) % (kColumns / 32) * 32; }

  CONVXLA_DEVICE void Multiply(int part) {
    if constexpr (kIsFilter) {
      unsigned unused;
      places_[0] = TermPlace(row_ + Left::Offset(), unused);
    } else {
      CONVXLA_UNROLL
      for (int i = 0; i < Left::kCount; ++i) places_[i] = PixelPlace(row_ + Left::Line(i));
    }
    const int slices = ((kIsFilter ? pixels_ : terms_) + kSliceDepth - 1) / kSliceDepth;
    int each = slices + a_.parts.value - 1;
    a_.parts.Split(each);
    const int begin = part * each, count = slices - begin < each ? slices - begin : each;
    // Each turn multiplies one slice and fetches a later one, into the stage that the last turn
    // used.
    int free = 0;
    for (int i = 1 - kStages; i < count; ++i) {
      const int next = free == kStages - 1 ? 0 : free + 1;
      if (i >= 0) {
        AwaitCopies<kStages - 2>();
        Barrier();
      }
      if (i + kStages - 1 < count) Fetch((begin + i + kStages - 1) * kSliceDepth, Stage(free));
      CommitCopies();
      if (i >= 0) {
        CONVXLA_UNROLL
        for (int k = 0; k < kSliceDepth; k += Tile::kTermsAtOnce) {
          tile_.Step(Stage(next) + LeftForm::Offset(WarpRow(), k),
                     Stage(next) + kLeftElements + RightForm::Offset(WarpColumn(), k));
        }
      }
      free = next;
    }
  }

  CONVXLA_DEVICE int ResultRow(int row) const {
    if constexpr (!kIsInput) return row;
    const int x = x_.pixels.Split(row) * a_.x.phases.value + phase_x_;
    const int y = y_.pixels.Split(row) * a_.y.phases.value + phase_y_;
    return (row * a_.y.result_size + y) * a_.x.result_size + x;
  }

  // The tile goes through shared memory, so that a warp writes whole lines.
  CONVXLA_DEVICE void Write(int part) const {
    Barrier();
    tile_.Store(Shared() + WarpRow() * kSumsPitch + WarpColumn(), kSumsPitch);
    Barrier();

    using Out = Share<kRows, kColumns, kResultLanes>;
    constexpr int kAtOnce = 8;
    static_assert(Out::kCount % kAtOnce == 0);
    if (column_ + Out::Offset() >= a_.columns) return;
    const int channel = group_ * a_.columns + column_ + Out::Offset();
    const int start = part * static_cast<int>(a_.result.count) + channel;
    const VectorEpilogue<kType, kResultLanes> epilogue(a_.result, channel);
    for (int first = 0; first < Out::kCount; first += kAtOnce) {
      int at[kAtOnce];
      Vector<kResultLanes> sides[kAtOnce];
      CONVXLA_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        const int row = row_ + Out::Line(first + i);
        at[i] = row < rows_ ? start + ResultRow(row) * a_.columns * a_.groups : -1;
        sides[i] = epilogue.Side(at[i], kKind == kForward && at[i] >= 0);
      }
      CONVXLA_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        if (at[i] < 0) continue;
        const auto sums = LoadVector<kF32, kResultLanes>(
            Shared(), Out::Line(first + i) * kSumsPitch + Out::Offset());
        if (kType != kF32 && a_.parts.value > 1) {
          StoreVector<kF32>(a_.result.output, at[i], sums);
        } else if constexpr (kKind == kForward) {
          epilogue.Finish(at[i], sums, sides[i]);
        } else {
          StoreVector<kType>(a_.result.output, at[i], sums);
        }
      }
    }
  }

  const Arguments& a_;
  const GemmAxis::Phase y_, x_;
  const int phase_y_, phase_x_, group_, row_, column_, pixels_, terms_, rows_;
  Place places_[kIsFilter ? 1 : Left::kCount];
  Tile tile_;
};

}  // namespace convxla::gpu::kernels

#endif  // OPS_GPU_KERNELS_IMPLICIT_GEMM_H_
