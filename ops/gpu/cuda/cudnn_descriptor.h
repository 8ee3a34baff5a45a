#ifndef OPS_GPU_CUDA_CUDNN_DESCRIPTOR_H_
#define OPS_GPU_CUDA_CUDNN_DESCRIPTOR_H_

#include <algorithm>
#include <memory>
#include <vector>

#include "ops/gpu/cuda/libraries.h"

namespace convxla::gpu::cuda {

// A descriptor of cuDNN's backend API. Copies share it, and it keeps alive those that it refers to.
class Descriptor {
 public:
  using Name = cudnnBackendAttributeName_t;
  using Type = cudnnBackendAttributeType_t;

  explicit Descriptor(cudnnBackendDescriptorType_t type) : state_(std::make_shared<State>()) {
    Check(GetCudnn().cudnnBackendCreateDescriptor(type, &state_->handle),
          "creating a cuDNN descriptor");
  }

  cudnnBackendDescriptor_t get() const { return state_->handle; }

  Descriptor& Set(Name name, Type type, int64_t count, const void* values) {
    Check(GetCudnn().cudnnBackendSetAttribute(get(), name, type, count, values),
          "setting a cuDNN attribute");
    return *this;
  }
  template <class T>
  Descriptor& Set(Name name, Type type, T value) {
    return Set(name, type, 1, &value);
  }
  Descriptor& SetInts(Name name, const std::vector<int64_t>& values) {
    return Set(name, CUDNN_TYPE_INT64, values.size(), values.data());
  }
  Descriptor& SetParts(Name name, const std::vector<Descriptor>& parts) {
    state_->parts.insert(state_->parts.end(), parts.begin(), parts.end());
    return Set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, parts.size(), Handles(parts).data());
  }
  Descriptor& Finalize(const char* what) {
    Check(GetCudnn().cudnnBackendFinalize(get()), what);
    return *this;
  }

  // At most `most` values.
  template <class T>
  std::vector<T> Get(Name name, Type type, int64_t most = 1) const {
    std::vector<T> values(most);
    values.resize(Read(name, type, most, values.data()));
    return values;
  }
  int64_t GetInt(Name name) const { return Get<int64_t>(name, CUDNN_TYPE_INT64).at(0); }
  // cuDNN fills descriptors that the caller has made.
  std::vector<Descriptor> GetParts(Name name, cudnnBackendDescriptorType_t type,
                                   int64_t most) const {
    std::vector<Descriptor> parts;
    for (int64_t i = 0; i < most; ++i) parts.emplace_back(type);
    parts.erase(
        parts.begin() + Read(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, Handles(parts).data()),
        parts.end());
    return parts;
  }

 private:
  struct State {
    ~State() {
      if (handle) GetCudnn().cudnnBackendDestroyDescriptor(handle);
    }
    cudnnBackendDescriptor_t handle = nullptr;
    std::vector<Descriptor> parts;
  };

  static std::vector<cudnnBackendDescriptor_t> Handles(const std::vector<Descriptor>& parts) {
    std::vector<cudnnBackendDescriptor_t> handles;
    for (const Descriptor& part : parts) handles.push_back(part.get());
    return handles;
  }
  int64_t Read(Name name, Type type, int64_t most, void* values) const {
    int64_t count = 0;
    Check(GetCudnn().cudnnBackendGetAttribute(get(), name, type, most, &count, values),
          "reading a cuDNN attribute");
    return std::min(count, most);
  }

  std::shared_ptr<State> state_;
};

}  // namespace convxla::gpu::cuda

#endif  // OPS_GPU_CUDA_CUDNN_DESCRIPTOR_H_
