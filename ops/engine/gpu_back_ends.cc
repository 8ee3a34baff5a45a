#include "ops/engine/gpu_back_ends.h"

#include <algorithm>
#include <atomic>

#include "ops/core/json.h"
#include "ops/engine/engine.h"
#include "ops/gpu/cuda/back_end.h"
#include "ops/gpu/rocm/back_end.h"

namespace convxla {
namespace {

const std::vector<gpu::BackEnd>& BackEnds() {
  static const auto* const back_ends = new std::vector{
      gpu::cuda::MakeBackEnd(),
      gpu::rocm::MakeBackEnd(),
  };
  return *back_ends;
}

std::string Refusal(const gpu::BackEnd& back_end) {
  std::string refusal;
  Guarded(back_end.require_libraries, [&](ErrorCode, const char* message) { refusal = message; });
  return refusal;
}

std::atomic<const gpu::BackEnd*> named = nullptr;

const gpu::BackEnd& InUse() {
  if (const gpu::BackEnd* back_end = named) return *back_end;
  // Nothing is kept before one is usable, as the caller may yet add a folder of libraries.
  for (const gpu::BackEnd& back_end : BackEnds()) {
    if (Refusal(back_end).empty()) return *(named = &back_end);
  }
  return BackEnds().front();
}

}  // namespace

void UseGpuBackEnd(std::string_view name) {
  std::string names;
  for (const gpu::BackEnd& back_end : BackEnds()) {
    if (back_end.name == name) return named.store(&back_end);
    names += Concat(names.empty() ? "" : ", ", back_end.name);
  }
  Fail(ErrorCode::kInvalidArgument, "there is no GPU back end '", name, "'; there are ", names);
}

std::string GpuRefusal() { return Refusal(InUse()); }

std::unique_ptr<Device> MakeGpuDevice(void* stream, Allocator allocator) {
  return InUse().make_device(stream, std::move(allocator));
}

std::string SurveyGpu() {
  const gpu::BackEnd& back_end = InUse();
  std::string text = "{\"GPU back end\":" + json::String(back_end.name);
  for (const auto& part : back_end.survey) {
    std::string answer;
    Guarded([&] { answer = part.second(); },
            [&](ErrorCode, const char* message) { answer = Concat("not usable: ", message); });
    text += Concat(",", json::String(part.first), ":", json::String(answer));
  }
  return text + "}";
}

std::vector<std::string> GpuAlgorithmNames() {
  std::vector<std::string> names;
  for (const gpu::BackEnd& back_end : BackEnds()) {
    for (const std::string& name : back_end.algorithm_names) {
      if (!std::count(names.begin(), names.end(), name)) names.push_back(name);
    }
  }
  return names;
}

}  // namespace convxla
