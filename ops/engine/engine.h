// What the frameworks' kernels call. Everything here may throw Error.
#ifndef OPS_ENGINE_ENGINE_H_
#define OPS_ENGINE_ENGINE_H_

#include <memory>

#include "ops/core/backend_config.h"
#include "ops/core/device.h"
#include "ops/core/thread_pool.h"

namespace convxla {

// Without an allocator, a device takes its memory from the C library or the CUDA driver.
std::unique_ptr<Device> MakeCpuDevice(ThreadPool pool, Allocator allocator);
// `stream` is a CUstream. Its context, or else the first GPU's, is used.
std::unique_ptr<Device> MakeGpuDevice(void* stream, Allocator allocator);

// Solves a valid problem, tuning it first if it is new. With `scratch`, that memory is used, which
// holds config.scratch_limit bytes; otherwise the device allocates what is needed.
void Run(const Problem& problem, const Operands& operands, const BackendConfig& config,
         Device& device, void* scratch = nullptr);

// For compilers, which must set scratch aside before there is a device: enough for any algorithm
// that is likely to be chosen.
int64_t CpuScratchBudget(const Problem& problem, const BackendConfig& config);
int64_t GpuScratchBudget(const Problem& problem, const BackendConfig& config);

// The cost model's figure for the best CPU algorithm, for choosing between equivalent problems.
double CpuCost(const Problem& problem);

// Whether the CUDA libraries and a GPU are there.
bool GpuIsUsable();

// Adds a CPU algorithm for the rest of the process. No convolution may be running.
void RegisterCpuAlgorithm(std::shared_ptr<const Algorithm> algorithm);

}  // namespace convxla

#endif  // OPS_ENGINE_ENGINE_H_
