#include "ops/cpu/depthwise/depthwise_rows.h"

#include "ops/cpu/instruction_set.h"

namespace convxla::cpu {
namespace {

// The most outputs that one table serves.
constexpr int64_t kMaxColumns = 128;

}  // namespace

DepthwiseRows::DepthwiseRows(const Problem& problem, const Correlation& c, int workers)
    : c_(c),
      floats_(ActiveKernels().f32),
      workers_(workers),
      vector_groups_(floats_.lanes / std::max(c.in_channels, c.out_channels)),
      vectors_(CeilDiv(c.groups, vector_groups_)),
      filter_pitch_(SpreadPitch(vectors_ * floats_.lanes)),
      filter_floats_(c.taps() * c.in_channels * filter_pitch_),
      columns_(Split::Even(c.axes[2].output, kMaxColumns, 8)) {
  const CorrelationAxis& width = c.axes[2];
  const Grouping grouping = vector_groups_ == floats_.lanes ? Grouping::kDepthwise
                            : vector_groups_ > 1            ? Grouping::kSmallGroups
                                                            : Grouping::kOneGroup;
  // The last piece of a row is the shortest.
  on_dots_ = problem.type == DType::kI8 && problem.result().type == DType::kI8 &&
             columns_[columns_.count() - 1].size >= kDotOutputs &&
             ActiveKernels().depthwise_dots(1, 1).forward;
  const auto find = [&](int taps, int stride) {
    return on_dots_ ? ActiveKernels().depthwise_dots(taps, stride)
                    : ActiveKernels().depthwise(problem.type, grouping, taps, stride);
  };
  if (width.dilation == 1 && width.taps <= 7 && width.stride <= 2)
    kernels_ = find(width.taps, width.stride);
  slides_ = kernels_.forward != nullptr;
  if (!slides_) kernels_ = find(1, 1);
  row_taps_ = slides_ ? width.taps : 1;
  table_pitch_ = SpreadPitch(c.taps() / row_taps_ * Span(columns_.block));
}

double DepthwiseRows::CyclesPerPixel() const {
  const double products = c_.taps() * c_.in_channels * (slides_ ? 1.1 : 1.6);
  return vectors_ * (products + 4) * CyclesPerVector(floats_) + c_.taps();
}

void DepthwiseRows::FillTable(const Call& call, int64_t plane, int64_t row, Range columns,
                              const void* zeros, const void** table) const {
  const CorrelationAxis &height = c_.axes[1], &width = c_.axes[2];
  const int64_t span = Span(columns.size), step = slides_ ? 1 : width.stride;
  const int64_t pixel_bytes = width.input_step * SizeOf(call.problem().type);
  for (int64_t depth_tap = 0; depth_tap < c_.axes[0].taps; ++depth_tap) {
    const int64_t origin = c_.InputPlaneOffset(plane, depth_tap);
    for (int64_t height_tap = 0; height_tap < height.taps; ++height_tap) {
      const int64_t y = row * height.stride + height_tap * height.dilation - height.pad;
      const bool inside = origin >= 0 && y >= 0 && y < height.input;
      const char* pixels =
          static_cast<const char*>(call.input(inside ? origin + y * height.input_step : 0));
      for (int64_t tap = 0; tap < width.taps; tap += row_taps_, table += span) {
        const int64_t x = columns.begin * width.stride + tap * width.dilation - width.pad;
        const auto entries_before = [&](int64_t column) {
          return std::clamp<int64_t>(step == 1 ? column - x : CeilDiv(column - x, step), 0, span);
        };
        const int64_t begin = inside ? entries_before(0) : 0;
        const int64_t end = inside ? entries_before(width.input) : 0;
        std::fill(table, table + begin, zeros);
        if (begin < end) {
          const char* const first = pixels + (x + begin * step) * pixel_bytes;
          FillEvenly(table + begin, end - begin, reinterpret_cast<intptr_t>(first),
                     end - begin > 1 ? step * pixel_bytes : 0);
        }
        std::fill(table + end, table + span, zeros);
      }
    }
  }
}

void DepthwiseRows::RunPieces(const Call& call, Range pieces, float* filter, const void* zeros,
                              int worker) const {
  const bool gradient = call.problem().kind == Kind::kBackwardFilter;
  const CorrelationAxis &height = c_.axes[1], &width = c_.axes[2];
  const void** const table = At<const void*>(call.scratch(), 0) + worker * table_pitch_;
  OutputStage stage = call.stage();
  if (gradient) stage.data = const_cast<void*>(call.output(0));
  DepthwiseRow row{};
  row.pixels = table;
  row.filter_rows = c_.taps() / row_taps_;
  row.in_channels = c_.groups * c_.in_channels;
  row.out_channels = c_.groups * c_.out_channels;
  row.group_in = c_.in_channels;
  row.group_out = c_.out_channels;
  row.vector_groups = vector_groups_;
  row.filter = filter;
  row.filter_pitch = filter_pitch_;
  row.stage = &stage;
  row.output_stride = width.output_step;
  for (int64_t piece = pieces.begin; piece < pieces.end(); ++piece) {
    const Range columns = columns_[piece % columns_.count()];
    const int64_t line = piece / columns_.count();
    const int64_t plane = line / height.output, y = line % height.output;
    FillTable(call, plane, y, columns, zeros, table);
    row.pixels_pitch = Span(columns.size);
    row.outputs = columns.size;
    row.output_offset = c_.OutputOffset(plane, y, columns.begin);
    const int64_t below = y * height.stride + (height.taps - 1) * height.dilation + 1 - height.pad;
    const int64_t next_input = c_.InputPlaneOffset(plane, 0) + below * height.input_step +
                               columns.begin * width.stride * width.input_step;
    row.next_input = static_cast<const char*>(call.input(std::max<int64_t>(next_input, 0)));
    row.next_output = At(stage.data, (row.output_offset + height.output_step) * SizeOf(stage.type));
    (gradient ? kernels_.filter_gradient : kernels_.forward)(row);
    call.Follow(c_, {{plane, 1}, {y, 1}, columns}, {0, row.out_channels});
  }
}

}  // namespace convxla::cpu
