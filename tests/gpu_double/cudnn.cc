// cuDNN's backend API. Each engine takes any graph, has one knob and overwrites its workspace.
#include <algorithm>
#include <cstring>

#include "tests/gpu_double/cudnn_graphs.h"
#include "tests/gpu_double/machine.h"

using namespace gpu_double;

struct cudnnContext {
  CUcontext context;
  CUstream stream;
};

namespace {

// By their numbers.
enum Engine { kSound, kWrong, kNondeterministic };
// The heuristics suggest this one before the sound one.
std::atomic<int> favourite{kSound};
constexpr int64_t kWorkspaceBytes = 20'000, kKnobValue = 3;

Description& Of(cudnnBackendDescriptor_t descriptor) {
  return *static_cast<Description*>(descriptor);
}

size_t WidthOf(cudnnBackendAttributeType_t type) {
  if (type == CUDNN_TYPE_BOOLEAN || type == CUDNN_TYPE_CHAR) return 1;
  const bool wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_DOUBLE ||
                    type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_HANDLE;
  return wide ? 8 : 4;
}

Description EngineOf(int64_t number) {
  Description engine{CUDNN_BACKEND_ENGINE_DESCRIPTOR, {}, {}, true};
  engine.numbers[CUDNN_ATTR_ENGINE_GLOBAL_INDEX] = {number};
  if (number == kNondeterministic)
    engine.numbers[CUDNN_ATTR_ENGINE_NUMERICAL_NOTE] = {CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC};
  return engine;
}

Description Suggestion(int64_t number) {
  const Description knob{CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR,
                         {{CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, {CUDNN_KNOB_TYPE_TILE_SIZE}},
                          {CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, {kKnobValue}}}};
  return {CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
          {},
          {{CUDNN_ATTR_ENGINECFG_ENGINE, {EngineOf(number)}},
           {CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, {knob}}}};
}

cudnnStatus_t Finalize(Description& description) {
  if (description.type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
    auto& results = description.parts[CUDNN_ATTR_ENGINEHEUR_RESULTS];
    if (favourite != kSound) results.push_back(Suggestion(favourite));
    results.push_back(Suggestion(kSound));
  } else if (description.type == CUDNN_BACKEND_ENGINE_DESCRIPTOR) {
    description.numbers.merge(EngineOf(description.Number(CUDNN_ATTR_ENGINE_GLOBAL_INDEX)).numbers);
  } else if (description.type == CUDNN_BACKEND_ENGINECFG_DESCRIPTOR) {
    const auto& knobs = description.parts[CUDNN_ATTR_ENGINECFG_KNOB_CHOICES];
    if (knobs.size() != 1 || knobs[0].Number(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE) != kKnobValue)
      return CUDNN_STATUS_NOT_SUPPORTED;
  } else if (description.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
    description.numbers[CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE] = {kWorkspaceBytes};
  }
  description.finalized = true;
  return CUDNN_STATUS_SUCCESS;
}

}  // namespace

extern "C" void gpu_double_set_favourite_engine(int engine) { favourite = engine; }

extern "C" cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                                  cudnnBackendAttributeName_t name,
                                                  cudnnBackendAttributeType_t type, int64_t count,
                                                  const void* values) {
  Description& description = Of(descriptor);
  if (description.finalized) return CUDNN_STATUS_NOT_INITIALIZED;
  for (int64_t i = 0; i < count; ++i) {
    if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
      const Description& part = Of(static_cast<const cudnnBackendDescriptor_t*>(values)[i]);
      if (!part.finalized) return CUDNN_STATUS_BAD_PARAM;
      description.parts[name].push_back(part);
    } else {
      std::memcpy(&description.numbers[name].emplace_back(),
                  static_cast<const char*>(values) + i * WidthOf(type), WidthOf(type));
    }
  }
  return CUDNN_STATUS_SUCCESS;
}

extern "C" cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                                  cudnnBackendAttributeName_t name,
                                                  cudnnBackendAttributeType_t type, int64_t most,
                                                  int64_t* count, void* values) {
  Description description = Of(descriptor);
  const auto& parts = description.parts[name];
  const auto& numbers = description.numbers[name];
  const int64_t present = parts.size() + numbers.size();
  if (count) *count = present;
  for (int64_t i = 0; i < std::min(present, most); ++i) {
    if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
      Of(static_cast<cudnnBackendDescriptor_t*>(values)[i]) = parts[i];
    } else {
      std::memcpy(static_cast<char*>(values) + i * WidthOf(type), &numbers[i], WidthOf(type));
    }
  }
  return CUDNN_STATUS_SUCCESS;
}

extern "C" cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                             cudnnBackendDescriptor_t variant_pack) {
  ++counts[kCudnnRuns];
  const Description engine =
      Of(plan).Part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).Part(CUDNN_ATTR_ENGINECFG_ENGINE);
  const Description& pack = Of(variant_pack);
  const auto &ids = pack.numbers.at(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS),
             &pointers = pack.numbers.at(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  std::map<int64_t, void*> memory;
  for (size_t i = 0; i < ids.size(); ++i) memory[ids[i]] = reinterpret_cast<void*>(pointers.at(i));
  void* const workspace = reinterpret_cast<void*>(pack.Number(CUDNN_ATTR_VARIANT_PACK_WORKSPACE));
  Launch(handle->stream, handle->context, "cudnnBackendExecute", [=] {
    RequireOnDevice(workspace, kWorkspaceBytes, "cuDNN's workspace");
    std::memset(workspace, 0xff, kWorkspaceBytes);
    Evaluate(engine.Part(CUDNN_ATTR_ENGINE_OPERATION_GRAPH), memory,
             engine.Number(CUDNN_ATTR_ENGINE_GLOBAL_INDEX) == kWrong ? 1 : 0);
  });
  return CUDNN_STATUS_SUCCESS;
}

// clang-format off
#define CUDNN(...) GPU_DOUBLE(cudnnStatus_t, __VA_ARGS__)
extern "C" size_t cudnnGetVersion() { return CUDNN_VERSION; }
extern "C" size_t cudnnGetCudartVersion() { return kCudaVersion; }
CUDNN(cudnnGetProperty, (libraryPropertyType part, int* value),
      *value = part == MAJOR_VERSION ? CUDNN_MAJOR : part == MINOR_VERSION ? CUDNN_MINOR : 0)
extern "C" const char* cudnnGetErrorString(cudnnStatus_t) { return "an error of the GPU double"; }
extern "C" void cudnnGetLastErrorString(char* text, size_t) { *text = 0; }
CUDNN(cudnnCreate, (cudnnHandle_t* handle), *handle = new cudnnContext{CurrentContext()})
CUDNN(cudnnDestroy, (cudnnHandle_t handle), delete handle)
CUDNN(cudnnSetStream, (cudnnHandle_t handle, cudaStream_t stream), handle->stream = stream)
CUDNN(cudnnBackendCreateDescriptor,
      (cudnnBackendDescriptorType_t type, cudnnBackendDescriptor_t* descriptor),
      *descriptor = new Description{type})
CUDNN(cudnnBackendDestroyDescriptor, (cudnnBackendDescriptor_t descriptor), delete &Of(descriptor))
CUDNN(cudnnBackendFinalize, (cudnnBackendDescriptor_t descriptor), return Finalize(Of(descriptor)))
// clang-format on
