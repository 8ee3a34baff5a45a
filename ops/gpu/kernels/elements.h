// The general kernels, each a function of one element, for any type, layout and size.
#ifndef OPS_GPU_KERNELS_ELEMENTS_H_
#define OPS_GPU_KERNELS_ELEMENTS_H_

#include "ops/core/dtype.h"
#include "ops/gpu/kernels/intrinsics.h"

namespace convxla::gpu::kernels {

using Index = long long;
// As DType, Activation and Kind.
enum { kF32, kF64, kF16, kBF16, kI32, kI8 };
enum { kNone, kRelu, kRelu6, kLeakyRelu, kElu, kSilu, kGelu, kHardSilu, kSigmoid, kTanh };
enum { kForward, kBackwardInput, kBackwardFilter };

// Dimensions are in the order of TensorShape.
struct Tensor {
  void* data;
  Index sizes[5], strides[5];
  int type;
};

struct CopyArguments {
  Index count;
  // With the dimensions in the order that `to` has in memory, outermost first.
  Tensor from, to;
  Index offset[5];
};

struct EpilogueArguments {
  Index count;
  const void *sums, *offset, *channel_scale, *bias, *side_input;  // Each may be null.
  void* output;
  Index channel_stride, channels;
  double scale, side_scale, slope;
  int sums_type, vector_type, side_type, out_type, activation, truncate;
};

struct ConvolutionArguments {
  Index count;
  Tensor input, filter, output;
  Index stride[3], dilation[3], pad[3];
  int kind, fused;
  EpilogueArguments epilogue;
};

#ifdef CONVXLA_ON_GPU
CONVXLA_DEVICE float LoadNarrow(const void* data, int type, Index i) {
  const Half bits = static_cast<const Half*>(data)[i];
  return type == kF16 ? FromFloat16(bits) : __uint_as_float(static_cast<unsigned>(bits) << 16);
}
CONVXLA_DEVICE void StoreNarrow(void* data, int type, Index i, float value) {
  const unsigned wide = __float_as_uint(value);
  const Half bfloat = value != value ? 0x7fc0 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  static_cast<Half*>(data)[i] = type == kF16 ? ToFloat16(value) : bfloat;
}
#else
inline float LoadNarrow(const void* data, int type, Index i) {
  return LoadElement(data, static_cast<DType>(type), i);
}
inline void StoreNarrow(void* data, int type, Index i, float value) {
  StoreElement(data, static_cast<DType>(type), i, value);
}
#endif

template <class T>
CONVXLA_DEVICE T Load(const void* data, int type, Index i) {
  if (type == kF32) return static_cast<const float*>(data)[i];
  if (type == kF64) return static_cast<const double*>(data)[i];
  if (type == kI32) return static_cast<const int*>(data)[i];
  if (type == kI8) return static_cast<const signed char*>(data)[i];
  return LoadNarrow(data, type, i);
}

// An integer must be whole already. It saturates, and NaN becomes 0.
template <class T>
CONVXLA_DEVICE void Store(void* data, int type, Index i, T value) {
  if (type == kF32) {
    static_cast<float*>(data)[i] = value;
  } else if (type == kF64) {
    static_cast<double*>(data)[i] = value;
  } else if (type == kF16 || type == kBF16) {
    StoreNarrow(data, type, i, value);
  } else if (type == kI8) {
    static_cast<signed char*>(data)[i] = value != value ? 0
                                         : value < -128 ? -128
                                         : value > 127  ? 127
                                                        : static_cast<int>(value);
  } else {
    const double wide = value;
    static_cast<int*>(data)[i] =
        wide != wide ? 0 : static_cast<int>(fmin(fmax(wide, -2147483648.), 2147483647.));
  }
}

// A GPU divides 32-bit numbers several times faster, so I is unsigned where the count allows.
template <class I>
CONVXLA_DEVICE void CopyElementAs(const CopyArguments& a, Index i) {
  I rest = static_cast<I>(i);
  Index source = 0;
  bool inside = true;
  for (int d = 4; d >= 0; --d) {
    const I size = static_cast<I>(a.to.sizes[d]);
    const Index at = static_cast<Index>(rest % size) + a.offset[d];
    rest /= size;
    inside = inside && at >= 0 && at < a.from.sizes[d];
    source += at * a.from.strides[d];
  }
  if (a.to.type == kF64 || a.to.type == kI32) {
    Store(a.to.data, a.to.type, i, inside ? Load<double>(a.from.data, a.from.type, source) : 0.);
  } else {
    Store(a.to.data, a.to.type, i, inside ? Load<float>(a.from.data, a.from.type, source) : 0.f);
  }
}

CONVXLA_DEVICE void Element(const CopyArguments& a, Index i) {
  a.count >> 32 ? CopyElementAs<Index>(a, i) : CopyElementAs<unsigned>(a, i);
}

template <class T>
CONVXLA_DEVICE T Activate(T x, int activation, T slope) {
  switch (activation) {
    case kRelu:
      return x < 0 ? 0 : x;
    case kRelu6:
      return x < 0 ? 0 : x > 6 ? 6 : x;
    case kLeakyRelu:
      return x < 0 ? x * slope : x;
    case kElu:
      return x < 0 ? static_cast<T>(expm1(x)) : x;
    case kSilu:
      return x / (1 + exp(-x));
    case kGelu:
      return x / 2 * erfc(x * static_cast<T>(-0.7071067811865476));
    case kHardSilu:
      return x * (x < -3 ? 0 : x > 3 ? 1 : (x + 3) / 6);
    case kSigmoid:
      return 1 / (1 + exp(-x));
    case kTanh:
      return tanh(x);
    default:
      return x;
  }
}

template <class T>
CONVXLA_DEVICE void Finish(const EpilogueArguments& a, Index i, T x) {
  const Index channel = a.count >> 32
                            ? i / a.channel_stride % a.channels
                            : static_cast<unsigned>(i) / static_cast<unsigned>(a.channel_stride) %
                                  static_cast<unsigned>(a.channels);
  if (a.offset) x += Load<T>(a.offset, a.vector_type, channel);
  x *= static_cast<T>(a.scale) *
       (a.channel_scale ? Load<T>(a.channel_scale, a.vector_type, channel) : 1);
  if (a.side_input) x += static_cast<T>(a.side_scale) * Load<T>(a.side_input, a.side_type, i);
  if (a.bias) x += Load<T>(a.bias, a.vector_type, channel);
  x = Activate(x, a.activation, static_cast<T>(a.slope));
  if (a.out_type == kI8 || a.out_type == kI32) x = a.truncate ? trunc(x) : rint(x);
  Store(a.output, a.out_type, i, x);
}

CONVXLA_DEVICE bool IsWide(const EpilogueArguments& a) {
  return a.out_type == kF64 || a.out_type == kI32;
}

CONVXLA_DEVICE void Element(const EpilogueArguments& a, Index i) {
  if (IsWide(a)) return Finish(a, i, a.sums ? Load<double>(a.sums, a.sums_type, i) : 0.);
  Finish(a, i, a.sums ? Load<float>(a.sums, a.sums_type, i) : 0.f);
}

// The convolution by its definition, for what the GPU's library does not take. Sums are in float64,
// which holds those of int8 exactly.
CONVXLA_DEVICE void Element(const ConvolutionArguments& a, Index i) {
  const Tensor &x = a.input, &w = a.filter, &y = a.output;
  const Tensor& result = a.kind == kForward ? y : a.kind == kBackwardInput ? x : w;
  Index at[5];
  for (int d = 0; d < 5; ++d) at[d] = i / result.strides[d] % result.sizes[d];
  const Index group_in = w.sizes[3], group_out = w.sizes[4] / (x.sizes[4] / group_in);
  // The sum runs over three spatial positions, and over the images or a group's channels.
  const Index* extent = a.kind == kBackwardFilter ? y.sizes + 1 : w.sizes;
  const Index depth = a.kind == kForward         ? group_in
                      : a.kind == kBackwardInput ? group_out
                                                 : x.sizes[0];
  double sum = 0;
  for (Index position = 0; position < extent[0] * extent[1] * extent[2]; ++position) {
    const Index step[3] = {position / extent[2] / extent[1], position / extent[2] % extent[1],
                           position % extent[2]};
    Index in = 0, tap = 0, out = 0;
    bool inside = true;
    for (int d = 0; d < 3; ++d) {
      const Index t = a.kind == kBackwardFilter ? at[d] : step[d];
      const Index reach = t * a.dilation[d] - a.pad[d];
      const Index o = a.kind == kForward          ? at[d + 1]
                      : a.kind == kBackwardFilter ? step[d]
                                                  : (at[d + 1] - reach) / a.stride[d];
      const Index p = o * a.stride[d] + reach;
      inside = inside && p >= 0 && p < x.sizes[d + 1] && o >= 0 && o < y.sizes[d + 1] &&
               (a.kind != kBackwardInput || p == at[d + 1]);
      in += p * x.strides[d + 1];
      tap += t * w.strides[d];
      out += o * y.strides[d + 1];
    }
    for (Index j = 0; inside && j < depth; ++j) {
      const Index image = a.kind == kBackwardFilter ? j : at[0];
      const Index k = a.kind == kBackwardInput ? at[4] / group_in * group_out + j : at[4];
      const Index c = a.kind == kForward ? j : a.kind == kBackwardInput ? at[4] % group_in : at[3];
      double term = 1;
      if (a.kind != kBackwardInput)
        term *=
            Load<double>(x.data, x.type,
                         in + image * x.strides[0] + (k / group_out * group_in + c) * x.strides[4]);
      if (a.kind != kBackwardFilter)
        term *= Load<double>(w.data, w.type, tap + c * w.strides[3] + k * w.strides[4]);
      if (a.kind != kForward)
        term *= Load<double>(y.data, y.type, out + image * y.strides[0] + k * y.strides[4]);
      sum += term;
    }
  }
  if (x.type == kI8) sum = static_cast<int>(static_cast<Index>(sum));
  if (!a.fused) return Store(result.data, result.type, i, sum);
  IsWide(a.epilogue) ? Finish(a.epilogue, i, sum) : Finish(a.epilogue, i, static_cast<float>(sum));
}

}  // namespace convxla::gpu::kernels

#endif  // OPS_GPU_KERNELS_ELEMENTS_H_
