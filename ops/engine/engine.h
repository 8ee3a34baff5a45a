// What the frameworks' kernels call. Everything here may throw Error.
#ifndef OPS_ENGINE_ENGINE_H_
#define OPS_ENGINE_ENGINE_H_

#include <memory>
#include <string_view>

#include "ops/core/backend_config.h"
#include "ops/core/device.h"
#include "ops/core/thread_pool.h"
#include "ops/engine/primitive.h"

namespace convxla {

// Without an allocator, a device takes its memory from the C library or the GPU's driver.
std::unique_ptr<Device> MakeCpuDevice(ThreadPool pool, Allocator allocator);
// `stream` is one of the back end in use.
std::unique_ptr<Device> MakeGpuDevice(void* stream, Allocator allocator);

// For callers that have only a problem's text, and nowhere to keep its primitive. The calling
// thread keeps those that it has asked for lately; this one lasts until it asks again.
Primitive& PrimitiveFor(std::string_view text);

// Times the problems whose timing was postponed, if this device is like the one that they ran on.
void TimePostponed(Device& device);

// For compilers, which must set scratch aside before there is a device: enough for any algorithm
// that is likely to be chosen.
int64_t CpuScratchBudget(const Problem& problem, const BackendConfig& config);

// The cost model's figure for the best CPU algorithm, for choosing between equivalent problems.
double CpuCost(const Problem& problem);

// The setting kept_filter_limit.
int64_t KeptBytesLimit();

// "CUDA" or "ROCm". Until this is called, it is the first of those whose libraries are found.
void UseGpuBackEnd(std::string_view name);
// Why this build or the libraries that it finds cannot serve a GPU, or "". It starts no driver.
std::string GpuRefusal();

// Adds a CPU algorithm for the rest of the process. No convolution may be running.
void RegisterCpuAlgorithm(std::shared_ptr<const Algorithm> algorithm);

}  // namespace convxla

#endif  // OPS_ENGINE_ENGINE_H_
