// For the kernels that index in 32 bits and take several channels at a time.
#ifndef OPS_GPU_KERNELS_VECTORS_H_
#define OPS_GPU_KERNELS_VECTORS_H_

#include "ops/gpu/kernels/elements.h"

namespace convxla::gpu::kernels {

// Divides numbers from 0 to 2^31 - 1 by a multiplication.
struct Divisor {
  int value;
  unsigned multiplier, shift;

  // Returns the remainder, and leaves the quotient in `number`.
  CONVXLA_DEVICE int Split(int& number) const {
    const int whole = number;
    number = static_cast<unsigned long long>(static_cast<unsigned>(whole)) * multiplier >> shift;
    return whole - number * value;
  }
};

CONVXLA_DEVICE bool Within(int index, int size) {
  return static_cast<unsigned>(index) < static_cast<unsigned>(size);
}

template <int kLanes, class T = float>
struct alignas(kLanes * sizeof(T)) Vector {
  T lanes[kLanes];
};

// Gives zeros, and reads nothing, if it is not valid.
template <int kType, int kLanes, class I>
CONVXLA_DEVICE Vector<kLanes> LoadVector(const void* data, I i, bool valid = true) {
  if constexpr (kType == kF32) {
    Vector<kLanes> x{};
    if (valid) x = *reinterpret_cast<const Vector<kLanes>*>(static_cast<const float*>(data) + i);
    return x;
  } else {
    Vector<kLanes, Half> bits{};
    if (valid) bits = *reinterpret_cast<const decltype(bits)*>(static_cast<const Half*>(data) + i);
    Vector<kLanes> x;
    CONVXLA_UNROLL
    for (int l = 0; l < kLanes; ++l) x.lanes[l] = LoadNarrow(bits.lanes, kType, l);
    return x;
  }
}

template <int kType, int kLanes, class I>
CONVXLA_DEVICE void StoreVector(void* data, I i, const Vector<kLanes>& x) {
  if constexpr (kType == kF32) {
    *reinterpret_cast<Vector<kLanes>*>(static_cast<float*>(data) + i) = x;
  } else {
    Vector<kLanes, Half> bits;
    CONVXLA_UNROLL
    for (int l = 0; l < kLanes; ++l) StoreNarrow(bits.lanes, kType, l, x.lanes[l]);
    *reinterpret_cast<decltype(bits)*>(static_cast<Half*>(data) + i) = bits;
  }
}

// The epilogue of some adjacent channels, for float types. Reading the side input is a step of its
// own, so that a thread can start several reads before its first write.
template <int kType, int kLanes>
class VectorEpilogue {
 public:
  CONVXLA_DEVICE VectorEpilogue(const EpilogueArguments& a, int channel) : a_(a) {
    if (a.offset) offset_ = LoadVector<kF32, kLanes>(a.offset, channel);
    if (a.channel_scale) scale_ = LoadVector<kF32, kLanes>(a.channel_scale, channel);
    if (a.bias) bias_ = LoadVector<kF32, kLanes>(a.bias, channel);
    CONVXLA_UNROLL
    for (float& scale : scale_.lanes)
      scale = static_cast<float>(a.scale) * (a.channel_scale ? scale : 1);
  }

  CONVXLA_DEVICE Vector<kLanes> Side(int i, bool wanted = true) const {
    return LoadVector<kType, kLanes>(a_.side_input, i, a_.side_input && wanted);
  }

  CONVXLA_DEVICE void Finish(int i, Vector<kLanes> x, const Vector<kLanes>& side) const {
    const float side_scale = a_.side_input ? a_.side_scale : 0;
    CONVXLA_UNROLL
    for (int l = 0; l < kLanes; ++l) {
      x.lanes[l] = (x.lanes[l] + offset_.lanes[l]) * scale_.lanes[l] + side_scale * side.lanes[l] +
                   bias_.lanes[l];
    }
    if (a_.activation == kRelu) {
      CONVXLA_UNROLL
      for (float& lane : x.lanes) lane = lane < 0 ? 0 : lane;
    } else if (a_.activation != kNone) {
      x = ActivateAll(x, a_.activation, a_.slope);
    }
    StoreVector<kType>(a_.output, i, x);
  }

 private:
  static CONVXLA_RARELY_CALLED Vector<kLanes> ActivateAll(Vector<kLanes> x, int activation,
                                                          float slope) {
    CONVXLA_UNROLL
    for (float& lane : x.lanes) lane = Activate(lane, activation, slope);
    return x;
  }

  const EpilogueArguments& a_;
  Vector<kLanes> offset_{}, scale_{}, bias_{};
};

}  // namespace convxla::gpu::kernels

#endif  // OPS_GPU_KERNELS_VECTORS_H_
