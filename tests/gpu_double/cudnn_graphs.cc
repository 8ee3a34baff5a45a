// It goes by the descriptors alone, and shares no code with what writes them.
#include "tests/gpu_double/cudnn_graphs.h"

#include <algorithm>

#include "ops/core/dtype.h"
#include "tests/gpu_double/machine.h"

namespace gpu_double {
namespace {

using convxla::DType;
using Index = std::vector<int64_t>;  // Batch or output channel, channel, and the spatial ones.

template <class Body>
void ForEach(const Index& sizes, Body body) {
  for (Index at(sizes.size());;) {
    body(at);
    size_t d = at.size();
    while (d > 0 && ++at[d - 1] == sizes[d - 1]) at[--d] = 0;
    if (d == 0) return;
  }
}

// Values in float64, in the tensor's own layout.
struct Tensor {
  explicit Tensor(const Description& description)
      : id(description.Number(CUDNN_ATTR_TENSOR_UNIQUE_ID)),
        sizes(description.numbers.at(CUDNN_ATTR_TENSOR_DIMENSIONS)),
        strides(description.numbers.at(CUDNN_ATTR_TENSOR_STRIDES)),
        is_virtual(description.Number(CUDNN_ATTR_TENSOR_IS_VIRTUAL)) {
    const std::map<int64_t, DType> types = {
        {CUDNN_DATA_FLOAT, DType::kF32}, {CUDNN_DATA_DOUBLE, DType::kF64},
        {CUDNN_DATA_HALF, DType::kF16},  {CUDNN_DATA_BFLOAT16, DType::kBF16},
        {CUDNN_DATA_INT32, DType::kI32}, {CUDNN_DATA_INT8, DType::kI8}};
    type = types.at(description.Number(CUDNN_ATTR_TENSOR_DATA_TYPE));
    size_t span = 1;
    for (size_t d = 0; d < sizes.size(); ++d) span += (sizes[d] - 1) * strides[d];
    values.resize(span);
  }

  // It broadcasts.
  double& operator[](const Index& at) {
    int64_t offset = 0;
    for (size_t d = 0; d < at.size(); ++d) offset += sizes[d] > 1 ? at[d] * strides[d] : 0;
    return values.at(offset);
  }

  int64_t id;
  Index sizes, strides;
  bool is_virtual;
  DType type;
  std::vector<double> values;
};

class Evaluation {
 public:
  explicit Evaluation(const std::map<int64_t, void*>& memory) : memory_(memory) {}

  void Convolve(const Description& operation, double error) {
#define NAMES(prefix, x, w, y)                                \
  {                                                           \
    CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_##x,          \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_##w,      \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_##y,      \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_CONV_DESC \
  }
    // By which of the input, the filter and the output is the result.
    constexpr Description::Name kNames[3][4] = {
        NAMES(BWD_DATA, DX, W, DY), NAMES(BWD_FILTER, X, DW, DY), NAMES(FORWARD, X, W, Y)};
    int result = 0;
    while (!operation.parts.count(kNames[result][0])) ++result;
    std::vector<Tensor> tensors;
    for (int i = 0; i < 3; ++i) {
      const Description& tensor = operation.Part(kNames[result][i]);
      tensors.push_back(i == result ? Tensor(tensor) : Read(tensor));
    }
    Sum(operation.Part(kNames[result][3]), tensors, result);
    for (double& value : tensors[result].values) value += error;
    Write(tensors[result]);
  }

  void ApplyPointwise(const Description& operation) {
    const int64_t mode = operation.Part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR)
                             .Number(CUDNN_ATTR_POINTWISE_MODE);
    Tensor x = Read(operation.Part(CUDNN_ATTR_OPERATION_POINTWISE_XDESC));
    Tensor y(operation.Part(CUDNN_ATTR_OPERATION_POINTWISE_YDESC));
    if (mode == CUDNN_POINTWISE_RELU_FWD) {
      ForEach(y.sizes, [&](const Index& at) { y[at] = x[at] < 0 ? 0 : x[at]; });
    } else if (mode == CUDNN_POINTWISE_ADD || mode == CUDNN_POINTWISE_MUL) {
      Tensor b = Read(operation.Part(CUDNN_ATTR_OPERATION_POINTWISE_BDESC));
      ForEach(y.sizes, [&](const Index& at) {
        y[at] = mode == CUDNN_POINTWISE_ADD ? x[at] + b[at] : x[at] * b[at];
      });
    } else {
      Misuse("it has no pointwise mode " + std::to_string(mode));
    }
    Write(y);
  }

 private:
  static void Sum(const Description& geometry, std::vector<Tensor>& tensors, int result) {
    const Index &x = tensors[0].sizes, &w = tensors[1].sizes, &y = tensors[2].sizes;
    const Index &low = geometry.numbers.at(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS),
                &high = geometry.numbers.at(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS),
                &strides = geometry.numbers.at(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
                &dilations = geometry.numbers.at(CUDNN_ATTR_CONVOLUTION_DILATIONS);
    for (size_t d = 0; d < low.size(); ++d) {
      const int64_t reach = (w[d + 2] - 1) * dilations[d] + 1;
      if (y[d + 2] != (x[d + 2] + low[d] + high[d] - reach) / strides[d] + 1)
        Misuse("a convolution's sizes do not fit");
    }
    const int64_t group_outputs = y[1] / (x[1] / w[1]);
    Index taps = w;
    taps[0] = 1;
    ForEach(y, [&](const Index& out) {
      ForEach(taps, [&](Index tap) {
        tap[0] = out[1];
        Index in = {out[0], out[1] / group_outputs * w[1] + tap[1]};
        for (size_t d = 0; d < low.size(); ++d) {
          in.push_back(out[d + 2] * strides[d] + tap[d + 2] * dilations[d] - low[d]);
          if (in.back() < 0 || in.back() >= x[d + 2]) return;
        }
        double* const each[] = {&tensors[0][in], &tensors[1][tap], &tensors[2][out]};
        *each[result] += *each[(result + 1) % 3] * *each[(result + 2) % 3];
      });
    });
  }

  void* DataOf(const Tensor& tensor) const {
    void* const data = memory_.at(tensor.id);
    RequireOnDevice(data, tensor.values.size() * SizeOf(tensor.type), "a tensor for cuDNN");
    return data;
  }
  Tensor Read(const Description& description) const {
    Tensor tensor(description);
    if (tensor.is_virtual) return virtual_.at(tensor.id);
    const void* const data = DataOf(tensor);
    for (size_t i = 0; i < tensor.values.size(); ++i)
      tensor.values[i] = LoadElement(data, tensor.type, i);
    return tensor;
  }
  void Write(const Tensor& tensor) {
    if (tensor.is_virtual) return void(virtual_.emplace(tensor.id, tensor));
    void* const data = DataOf(tensor);
    for (size_t i = 0; i < tensor.values.size(); ++i)
      StoreElement(data, tensor.type, i, tensor.values[i]);
  }

  const std::map<int64_t, void*>& memory_;
  std::map<int64_t, Tensor> virtual_;
};

}  // namespace

void Evaluate(const Description& graph, const std::map<int64_t, void*>& memory, double error) {
  Evaluation evaluation(memory);
  for (const Description& operation : graph.parts.at(CUDNN_ATTR_OPERATIONGRAPH_OPS)) {
    if (operation.type == CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR) {
      evaluation.ApplyPointwise(operation);
    } else {
      evaluation.Convolve(operation, error);
    }
  }
}

}  // namespace gpu_double
