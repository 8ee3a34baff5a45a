// A MIOpen whose solutions a test plants. Each computes what the descriptors say, on the host.
#include <miopen/miopen.h>
#include <miopen/version.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "ops/core/dtype.h"

extern "C" double hip_double_milliseconds;

namespace {

using Triple = std::array<int64_t, 3>;

enum Flaw { kSound, kAtomic, kFails, kWrong, kOverruns };
struct Planted {
  int64_t id, algorithm, channels_last, workspace, milliseconds, flaw, runs;
};
Planted* planted;
int planted_count;

struct Tensor : miopenTensorDescriptor {
  int64_t Index(int64_t n, int64_t c, const Triple& at) const {
    const int64_t pixel = (at[0] * space[1] + at[1]) * space[2] + at[2];
    return channels_last ? (n * pixels() + pixel) * channels + c
                         : (n * channels + c) * pixels() + pixel;
  }
  Triple Place(int64_t pixel) const {
    return {pixel / space[2] / space[1], pixel / space[2] % space[1], pixel % space[2]};
  }
  int64_t pixels() const { return space[0] * space[1] * space[2]; }

  convxla::DType type;
  bool channels_last;
  int64_t outer, channels;
  Triple space;
};

struct Convolution : miopenConvolutionDescriptor {
  Triple padding, strides, dilations;
  int groups = 1;
  bool deterministic = false;
};

Tensor& Of(miopenTensorDescriptor_t tensor) { return *static_cast<Tensor*>(tensor); }
Convolution& Of(miopenConvolutionDescriptor_t c) { return *static_cast<Convolution*>(c); }

Triple Padded(const int* values, int count, int64_t filler) {
  Triple triple = {filler, filler, filler};
  std::copy(values, values + count, triple.end() - count);
  return triple;
}

bool Offers(const Planted& solution, const Tensor& x, const Convolution& c) {
  return solution.channels_last == x.channels_last &&
         !(c.deterministic && solution.flaw == kAtomic);
}

miopenStatus_t List(const Tensor& x, const Convolution& c, size_t* count,
                    miopenConvSolution_t* solutions) {
  *count = 0;
  for (const Planted* p = planted; p < planted + planted_count; ++p) {
    if (!Offers(*p, x, c)) continue;
    solutions[(*count)++] = {0, static_cast<size_t>(p->workspace), static_cast<uint64_t>(p->id),
                             static_cast<miopenConvAlgorithm_t>(p->algorithm)};
  }
  return miopenStatusSuccess;
}

// Calls term({x, w, y}) with the indices of each product. False if the shapes disagree.
template <class Term>
bool ForEachTerm(const Tensor& x, const Tensor& w, const Tensor& y, const Convolution& c,
                 Term term) {
  bool agree = x.outer == y.outer && x.channels == w.channels * c.groups && y.channels == w.outer;
  for (int d = 0; d < 3; ++d) {
    const int64_t window = (w.space[d] - 1) * c.dilations[d] + 1;
    agree &= y.space[d] == (x.space[d] + 2 * c.padding[d] - window) / c.strides[d] + 1;
  }
  for (int64_t pair = 0; agree && pair < y.pixels() * w.pixels(); ++pair) {
    const Triple out = y.Place(pair / w.pixels()), tap = w.Place(pair % w.pixels());
    Triple in;
    bool inside = true;
    for (int d = 0; d < 3; ++d) {
      in[d] = out[d] * c.strides[d] + tap[d] * c.dilations[d] - c.padding[d];
      inside &= in[d] >= 0 && in[d] < x.space[d];
    }
    for (int64_t i = 0; inside && i < x.outer * w.outer * w.channels; ++i) {
      const int64_t n = i / w.channels / w.outer, k = i / w.channels % w.outer, j = i % w.channels;
      const int64_t group = k / (w.outer / c.groups);
      term(Triple{x.Index(n, group * w.channels + j, in), w.Index(k, j, tap), y.Index(n, k, out)});
    }
  }
  return agree;
}

// Tensors are in the order x, w, y.
miopenStatus_t Run(int result, std::array<miopenTensorDescriptor_t, 3> tensors,
                   std::array<const void*, 3> data, const Convolution& c, void* workspace,
                   size_t workspace_bytes, uint64_t id) {
  Planted* p = planted;
  while (p < planted + planted_count &&
         !(p->id == static_cast<int64_t>(id) && Offers(*p, Of(tensors[0]), c))) {
    ++p;
  }
  if (p == planted + planted_count || static_cast<int64_t>(workspace_bytes) < p->workspace)
    return miopenStatusBadParm;
  ++p->runs;
  if (p->flaw == kFails) return miopenStatusUnknownError;
  hip_double_milliseconds += p->milliseconds;
  if (p->workspace) std::memset(workspace, 0x55, p->workspace + (p->flaw == kOverruns));
  const Tensor& shape = Of(tensors[result]);
  std::vector<double> sums(shape.outer * shape.channels * shape.pixels());
  const auto add = [&](const Triple& at) {
    const int a = (result + 1) % 3, b = (result + 2) % 3;
    sums[at[result]] += convxla::LoadElement(data[a], shape.type, at[a]) *
                        convxla::LoadElement(data[b], shape.type, at[b]);
  };
  if (!ForEachTerm(Of(tensors[0]), Of(tensors[1]), Of(tensors[2]), c, add))
    return miopenStatusBadParm;
  for (size_t i = 0; i < sums.size(); ++i) {
    convxla::StoreElement(const_cast<void*>(data[result]), shape.type, i,
                          p->flaw == kWrong ? 1.5 * sums[i] : sums[i]);
  }
  return miopenStatusSuccess;
}

}  // namespace

// The array stays the caller's, who can read the runs from it.
extern "C" void miopen_double_plant(Planted* solutions, int count) {
  planted = solutions;
  planted_count = count;
}

// clang-format off
#define MIOPEN(name, parameters, ...) \
  miopenStatus_t name parameters { __VA_ARGS__; return miopenStatusSuccess; }
using T = miopenTensorDescriptor_t;
using C = miopenConvolutionDescriptor_t;
const char* miopenGetErrorString(miopenStatus_t) { return "an error of the double"; }
MIOPEN(miopenGetVersion, (size_t* major, size_t* minor, size_t* patch),
       *major = std::getenv("MIOPEN_DOUBLE_IS_OLD") ? 2 : MIOPEN_VERSION_MAJOR; *minor = 7; *patch = 1)
MIOPEN(miopenCreateWithStream, (miopenHandle_t* handle, hipStream_t), *handle = new miopenHandle)
MIOPEN(miopenCreateTensorDescriptor, (T* tensor), *tensor = new Tensor)
MIOPEN(miopenDestroyTensorDescriptor, (T tensor), delete &Of(tensor))
MIOPEN(miopenSetNdTensorDescriptorWithLayout,
       (T tensor, miopenDataType_t type, miopenTensorLayout_t layout, const int* sizes, int count),
       using convxla::DType;
       if ((count == 5) != (layout == miopenTensorNDHWC || layout == miopenTensorNCDHW))
         return miopenStatusBadParm;
       Of(tensor) = {{}, type == miopenFloat ? DType::kF32 : type == miopenHalf ? DType::kF16 : DType::kBF16,
                     layout == miopenTensorNHWC || layout == miopenTensorNDHWC, sizes[0], sizes[1],
                     Padded(sizes + 2, count - 2, 1)})
MIOPEN(miopenCreateConvolutionDescriptor, (C* c), *c = new Convolution)
MIOPEN(miopenDestroyConvolutionDescriptor, (C c), delete &Of(c))
MIOPEN(miopenInitConvolutionNdDescriptor,
       (C c, int rank, const int* padding, const int* strides, const int* dilations, miopenConvolutionMode_t),
       Of(c) = {{}, Padded(padding, rank, 0), Padded(strides, rank, 1), Padded(dilations, rank, 1)})
MIOPEN(miopenSetConvolutionGroupCount, (C c, int groups), Of(c).groups = groups)
MIOPEN(miopenSetConvolutionAttribute, (C c, miopenConvolutionAttrib_t which, int value),
       if (which == MIOPEN_CONVOLUTION_ATTRIB_DETERMINISTIC) Of(c).deterministic = value)
#define LIST(name) \
  MIOPEN(name, (miopenHandle_t, T any, T, C c, T, size_t, size_t* count, miopenConvSolution_t* solutions), \
         return List(Of(any), Of(c), count, solutions))
LIST(miopenConvolutionForwardGetSolution)
LIST(miopenConvolutionBackwardDataGetSolution)
LIST(miopenConvolutionBackwardWeightsGetSolution)
#define RUN(name, result, a, b, out) \
  MIOPEN(name, (miopenHandle_t, T a, const void* a##_data, T b, const void* b##_data, C c, T out, \
                void* out##_data, void* workspace, size_t bytes, uint64_t id), \
         return Run(result, {x, w, y}, {x_data, w_data, y_data}, Of(c), workspace, bytes, id))
RUN(miopenConvolutionForwardImmediate, 2, w, x, y)
RUN(miopenConvolutionBackwardDataImmediate, 0, y, w, x)
RUN(miopenConvolutionBackwardWeightsImmediate, 1, y, x, w)
// clang-format on
