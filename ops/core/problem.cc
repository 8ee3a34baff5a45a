#include "ops/core/problem.h"

#include <algorithm>
#include <cstring>
#include <tuple>

#include "ops/core/arithmetic.h"
#include "ops/core/error.h"

namespace convxla {
namespace {

// With each number below 2^31 and each tensor below 2^56 elements, no offset can overflow.
constexpr int64_t kMaxParameter = (int64_t{1} << 31) - 1;
constexpr int64_t kMaxElements = int64_t{1} << 56;

// `order` lists the dimensions from outermost to innermost.
TensorShape Dense(const Dims& sizes, const std::array<int, 5>& order, DType type) {
  TensorShape shape{sizes, {}, type};
  int64_t stride = 1;
  for (int i = 4; i >= 0; --i) {
    shape.strides[order[i]] = stride;
    stride *= sizes[order[i]];
  }
  return shape;
}

TensorShape Image(const Dims& sizes, Layout layout, DType type) {
  if (layout == Layout::kChannelsFirst) return Dense(sizes, {0, 4, 1, 2, 3}, type);
  return Dense(sizes, {0, 1, 2, 3, 4}, type);
}

void ValidateSize(const char* name, const Dims& sizes) {
  int64_t product = 1;
  for (int64_t size : sizes) {
    if (__builtin_mul_overflow(product, std::max<int64_t>(size, 1), &product) ||
        product > kMaxElements) {
      Fail(ErrorCode::kInvalidArgument, "the ", name, " is too large: the product of ",
           std::vector<int64_t>(sizes.begin(), sizes.end()), " overflows");
    }
  }
}

void ValidateRange(const char* name, int index, int64_t value, int64_t least,
                   int64_t most = kMaxParameter) {
  Require(value >= least, name, " must be at least ", least, ", got ", value,
          " in spatial dimension ", index);
  Require(value <= most, name, " ", value, " in spatial dimension ", index,
          " is too large: sizes would overflow");
}

void ValidateWindow(const Axis& axis, int index) {
  ValidateRange("stride", index, axis.stride, 1);
  ValidateRange("dilation", index, axis.dilation, 1);
  ValidateRange("filter size", index, axis.filter, 1);
  ValidateRange("input size", index, axis.input, 0, kMaxElements);
}

void ValidateTypes(const Problem& problem) {
  const Epilogue& epilogue = problem.epilogue;
  if (problem.kind != Kind::kFused) {
    Require(problem.type != DType::kI8, "int8 is only for the fused convolution");
  } else if (problem.type != DType::kI8) {
    Require(problem.type != DType::kI32, "the fused convolution does not take int32");
    Require(epilogue.out_type == problem.type, "out_dtype must be the type of a float input");
    Require(!epilogue.side_input || epilogue.side_type == problem.type,
            "side_input must have the type of a float input");
  } else {
    Require(IsInteger(epilogue.out_type) || epilogue.out_type == DType::kF32,
            "out_dtype must be float32, int8 or int32 for an int8 input");
    Require(!epilogue.side_input || epilogue.side_type == DType::kI8 ||
                epilogue.side_type == DType::kF32,
            "side_input must be int8 or float32 for an int8 input");
  }
}

}  // namespace

void PadSame(Axis& axis, int index) {
  ValidateWindow(axis, index);
  const int64_t reach = (CeilDiv(axis.input, axis.stride) - 1) * axis.stride + axis.window();
  const int64_t total = std::max<int64_t>(reach - axis.input, 0);
  axis.pad_low = total / 2;
  axis.pad_high = total - axis.pad_low;
}

TensorShape Problem::input() const {
  return Image({batch, axes[0].input, axes[1].input, axes[2].input, in_channels}, layout, type);
}

TensorShape Problem::filter() const {
  constexpr std::array<int, 5> kOrders[] = {{0, 1, 2, 3, 4}, {4, 0, 1, 2, 3}, {4, 3, 0, 1, 2}};
  return Dense({axes[0].filter, axes[1].filter, axes[2].filter, group_in_channels(), out_channels},
               kOrders[static_cast<int>(filter_layout)], type);
}

TensorShape Problem::output() const {
  return Image({batch, axes[0].output(), axes[1].output(), axes[2].output(), out_channels}, layout,
               kind == Kind::kFused ? epilogue.out_type : type);
}

TensorShape Problem::result() const {
  return is_forward() ? output() : kind == Kind::kBackwardInput ? input() : filter();
}

TensorShape Problem::side_input() const {
  TensorShape shape = output();
  shape.type = epilogue.side_type;
  return shape;
}

bool Problem::MayBeCausal(int index) const {
  const Axis& axis = axes[index];
  if (axis.window() <= axis.stride) return false;  // Its outputs share no input.
  const auto padding = [](const Axis& of) { return of.pad_low + of.pad_high; };
  const auto has_window = [](const Axis& other) { return other.filter > 1; };
  if (std::count_if(axes.begin(), axes.end(), has_window) <= 1) {
    const bool is_same =
        padding(axis) >= axis.window() - axis.stride && padding(axis) < axis.window();
    return !is_same || axis.pad_low != axis.pad_high;
  }
  // An ordinary layer on images is centred as nearly as it can be, and no output lies beyond them.
  if (padding(axis) > 0) {
    return axis.pad_high < axis.pad_low || axis.pad_high > axis.pad_low + 1 ||
           padding(axis) >= axis.window();
  }
  // Or it has no padding at all, and a square window.
  const bool is_odd_one_out = std::any_of(axes.begin(), axes.end(), [&](const Axis& other) {
    return has_window(other) && (padding(other) > 0 || other.filter != axis.filter);
  });
  return is_odd_one_out || (axis.filter % 2 == 0 && axis.stride == 1);
}

Problem Problem::WithoutEpilogue(DType int8_sums) const {
  Problem bare = *this;
  if (type != DType::kI8) bare.kind = Kind::kForward;
  bare.epilogue = {};
  bare.epilogue.out_type = int8_sums;
  return bare;
}

void ValidateAxis(const Axis& axis, int index) {
  ValidateWindow(axis, index);
  ValidateRange("padding", index, axis.pad_low, 0);
  ValidateRange("padding", index, axis.pad_high, 0);
  Require(axis.output() >= 0, "the output size would be negative (", axis.output(),
          ") in spatial dimension ", index, ": input ", axis.input, ", padding ", axis.pad_low,
          " and ", axis.pad_high, ", dilated filter ", axis.window(), ", stride ", axis.stride);
}

void Problem::Validate() const {
  Require(rank >= 1 && rank <= 3, "a convolution has 1 to 3 spatial dimensions, got ", rank);
  for (int i = 0; i < rank; ++i) ValidateAxis(axes[3 - rank + i], i);
  Require(batch >= 0 && out_channels >= 0, "batch and output depth must not be negative, got ",
          batch, " and ", out_channels);
  Require(in_channels > 0, "input depth must be at least 1, got ", in_channels);
  Require(groups > 0 && in_channels % groups == 0, "input depth ", in_channels,
          " is not a multiple of the group count ", groups);
  Require(out_channels % groups == 0, "output depth ", out_channels,
          " is not a multiple of the group count ", groups);
  const auto padded = [&](int i) { return axes[i].input + axes[i].pad_low + axes[i].pad_high; };
  ValidateSize("padded input", {batch, padded(0), padded(1), padded(2), in_channels});
  ValidateSize("filter",
               {axes[0].filter, axes[1].filter, axes[2].filter, group_in_channels(), out_channels});
  ValidateSize("output",
               {batch, axes[0].output(), axes[1].output(), axes[2].output(), out_channels});
  ValidateTypes(*this);
}

bool operator==(const Problem& a, const Problem& b) {
  const auto fields = [](const Problem& p) {
    const Epilogue& e = p.epilogue;
    return std::tie(p.kind, p.type, p.layout, p.filter_layout, p.rank, p.batch, p.in_channels,
                    p.out_channels, p.groups, e.channel_scale, e.bias, e.side_input, e.side_type,
                    e.activation, e.out_type, e.rounding);
  };
  static_assert(std::has_unique_object_representations_v<Axis>);
  return fields(a) == fields(b) && std::memcmp(&a.axes, &b.axes, sizeof a.axes) == 0;
}

}  // namespace convxla
