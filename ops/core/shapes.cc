#include "ops/core/shapes.h"

#include <algorithm>
#include <numeric>

#include "ops/core/arithmetic.h"
#include "ops/core/error.h"

namespace convxla {
namespace {

int64_t Product(int64_t a, int64_t b) {
  int64_t product;
  Require(!__builtin_mul_overflow(a, b, &product), "sizes overflow: ", a, " times ", b);
  return product;
}

void RequireRanks(const Geometry& geometry, const Shape& image, const char* name,
                  const Shape& filter) {
  const size_t rank = geometry.rank() + 2;
  Require(image.size() >= rank, name, " must have rank ", rank, " or more, got shape ", image);
  Require(filter.size() == rank, "the filter must have rank ", rank, ", got shape ", filter);
}

Axis MakeAxis(const Geometry& geometry, int i, int64_t input, int64_t filter) {
  Axis axis{input, filter, geometry.strides[i], geometry.dilations[i]};
  if (geometry.padding == "SAME") PadSame(axis, i);
  if (geometry.padding == "EXPLICIT") {
    axis.pad_low = geometry.explicit_paddings[2 * i];
    axis.pad_high = geometry.explicit_paddings[2 * i + 1];
  }
  ValidateAxis(axis, i);
  return axis;
}

}  // namespace

void Geometry::Validate() const {
  Require(rank() >= 1 && rank() <= 3, "strides must have 1 to 3 entries, got ", strides);
  Require(dilations.size() == strides.size(), "dilations ", dilations,
          " must be as long as strides ", strides);
  const size_t pads = padding == "EXPLICIT" ? 2 * strides.size() : 0;
  Require(explicit_paddings.size() == pads, "explicit_paddings must have ", pads, " entries with ",
          padding, " padding, got ", explicit_paddings);
  for (int i = 0; i < rank(); ++i) MakeAxis(*this, i, 1, 1);
}

int64_t Elements(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, Product);
}

Shape OutputShape(const Geometry& geometry, const Shape& input, const Shape& filter) {
  RequireRanks(geometry, input, "the input", filter);
  const int rank = geometry.rank();
  const size_t channel = geometry.ChannelDimension(input.size());
  const int64_t depth = input[channel], filter_in = filter[rank], filter_out = filter[rank + 1];
  Require(filter_in != 0, "the filter has no input channels: its shape is ", filter);
  Require(depth != 0, "the input has no channels: its shape is ", input);
  if (depth > 0 && filter_in > 0) {
    Require(geometry.depthwise ? depth == filter_in : depth % filter_in == 0, "input depth ", depth,
            geometry.depthwise ? " differs from" : " is not a multiple of", " filter depth ",
            filter_in, " (input ", input, ", filter ", filter, ")");
    Require(geometry.depthwise || filter_out < 0 || filter_out % (depth / filter_in) == 0,
            "output depth ", filter_out, " is not a multiple of the group count ",
            depth / filter_in, " (input ", input, ", filter ", filter, ")");
  }
  Shape output = input;
  output[channel] = !geometry.depthwise               ? filter_out
                    : filter_in < 0 || filter_out < 0 ? kUnknownSize
                                                      : Product(filter_in, filter_out);
  for (int i = 0; i < rank; ++i) {
    int64_t& size = output[geometry.SpatialDimension(input.size(), i)];
    if (size >= 0 && filter[i] >= 0) {
      size = MakeAxis(geometry, i, size, filter[i]).output();
    } else {
      size = size >= 0 && geometry.padding == "SAME" ? CeilDiv(size, geometry.strides[i])
                                                     : kUnknownSize;
    }
  }
  return output;
}

Shape InputShape(const Geometry& geometry, const Shape& input_sizes, const Shape& filter,
                 const Shape& output) {
  RequireRanks(geometry, output, "out_backprop", filter);
  if (input_sizes.size() == output.size()) {
    Shape input = input_sizes;
    if (input[0] == -1) input[0] = output[0];
    return input;
  }
  Require(input_sizes.size() == geometry.strides.size(), "input_sizes must have ", output.size(),
          " entries like out_backprop's shape ", output, ", or the ", geometry.rank(),
          " spatial ones, got ", input_sizes);
  Shape input = output;
  input[geometry.ChannelDimension(input.size())] = filter[geometry.rank()];
  std::copy(input_sizes.begin(), input_sizes.end(),
            input.begin() + geometry.SpatialDimension(input.size(), 0));
  return input;
}

void RequireShape(const char* name, const Shape& given, const Shape& expected) {
  const bool compatible = std::equal(given.begin(), given.end(), expected.begin(), expected.end(),
                                     [](int64_t a, int64_t b) { return a == b || a < 0 || b < 0; });
  Require(compatible, name, " must have shape ", expected, ", got ", given);
}

Problem MakeProblem(Kind kind, DType type, const Geometry& geometry, const Shape& input,
                    const Shape& filter, const Shape* output, const Epilogue& epilogue) {
  const auto negative = [](int64_t size) { return size < 0; };
  Require(std::none_of(input.begin(), input.end(), negative),
          "input_sizes must not be negative, got ", input);
  Require(std::none_of(filter.begin(), filter.end(), negative),
          "filter_sizes must not be negative, got ", filter);
  const Shape expected = OutputShape(geometry, input, filter);
  if (output) RequireShape("out_backprop", *output, expected);

  Problem problem{kind, type,
                  geometry.channels_first ? Layout::kChannelsFirst : Layout::kChannelsLast};
  const int rank = problem.rank = geometry.rank();
  for (size_t i = 0; i + rank + 1 < input.size(); ++i)
    problem.batch = Product(problem.batch, input[i]);
  problem.in_channels = input[geometry.ChannelDimension(input.size())];
  problem.out_channels = expected[geometry.ChannelDimension(input.size())];
  problem.groups = geometry.depthwise ? problem.in_channels : problem.in_channels / filter[rank];
  for (int i = 0; i < rank; ++i) {
    problem.axes[3 - rank + i] =
        MakeAxis(geometry, i, input[geometry.SpatialDimension(input.size(), i)], filter[i]);
  }
  problem.epilogue = epilogue;
  problem.Validate();
  return problem;
}

void RequireRank(const char* name, const Shape& given, size_t rank) {
  Require(given.size() == rank, name, " must be ", rank, "-dimensional, got shape ", given);
}

Extent ExtentOf(const Geometry& geometry, const Shape& operand, const Shape& output) {
  if (operand.size() > output.size()) return Extent::kOther;
  const size_t missing = output.size() - operand.size(),
               channel = geometry.ChannelDimension(output.size());
  bool per_channel = true, whole = true;
  for (size_t i = 0; i < output.size(); ++i) {
    const int64_t size = i < missing ? 1 : operand[i - missing];
    per_channel &= size == 1 || (i == channel && size == output[i]);
    whole &= size == output[i];
  }
  return per_channel ? Extent::kPerChannel : whole ? Extent::kWhole : Extent::kOther;
}

Shape Broadcast(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return Broadcast(b, a);
  Shape result = a;
  for (size_t i = 0; i < b.size(); ++i) {
    int64_t& size = result[a.size() - b.size() + i];
    Require(size == b[i] || size == 1 || b[i] == 1 || size < 0 || b[i] < 0,
            "Incompatible shapes: ", a, " and ", b);
    if (size == 1 || (size < 0 && b[i] != 1)) size = b[i];
  }
  return result;
}

}  // namespace convxla
