// A test double of a machine with two GPUs: one library, opened under the names of NVIDIA's driver
// and libraries. TensorFlow's stock wheel runs our GPU code on it, with right values.
//
// - Device memory is host memory that faults unless that GPU is at work.
// - A stream's work is put off until something waits for it, so a missing wait or an early free
//   shows.
// - NVRTC is the host's compiler, and our kernels run in the emulator. cuBLAS and cuDNN are loops.
// - TensorFlow's and XLA's own kernels are counted and skipped, and leave their results unwritten.
//
// Misuse aborts with a message.
#ifndef TESTS_GPU_DOUBLE_MACHINE_H_
#define TESTS_GPU_DOUBLE_MACHINE_H_

#include <cuda.h>

#include <atomic>
#include <functional>
#include <memory>
#include <string>

struct CUctx_st {
  int device;
};

namespace gpu_double {

constexpr int kDevices = 2, kComputeCapability = 80, kCudaVersion = 12050;
constexpr int kMultiprocessors = 8;  // TensorFlow ignores a GPU with fewer.
constexpr size_t kMemoryBytes = 512 << 20;

[[noreturn]] void Misuse(const std::string& message);

CUcontext ContextOf(int device);
// The calling thread's.
CUcontext& CurrentContext();

// Memory. It is reserved, and then given to a GPU.
void* Reserve(size_t bytes);
bool Map(void* data, size_t bytes, int device);
size_t Unmap(void* data);
size_t FreeBytes(int device);
// The GPU that has all of it, or -1.
int DeviceOf(const void* data, size_t bytes = 1);
void RequireOnDevice(const void* data, size_t bytes, const std::string& what);

// Streams. A null one is the current context's own.
struct Queue;
// The end of what had been queued at some time.
struct Mark {
  std::shared_ptr<Queue> queue;
  uint64_t position = 0;
};
CUstream NewStream();
CUcontext ContextOf(CUstream stream);
// The work can reach the memory of the stream's GPU, or if it `copies`, of every GPU.
void Enqueue(CUstream stream, std::function<void()> work, bool copies = false);
// For a kernel or a library's handle, which must be of the stream's context and the current one.
void Launch(CUstream stream, CUcontext owner, const std::string& what, std::function<void()> work);
Mark EndOf(CUstream stream);
void EnqueueWait(CUstream stream, Mark mark);
void Await(const Mark& mark);
void AwaitAll();
// Each launch on the stream so far has taken one unit of time, so that tuning is repeatable.
uint64_t Clock(CUstream stream);

// What tests read, through gpu_double_count().
enum Counter { kOwnKernels, kSkippedKernels, kProducts, kCudnnRuns, kCounters };
extern std::atomic<long> counts[kCounters];

}  // namespace gpu_double

// Defines one of the libraries' functions. Unless it returns sooner it succeeds, which is 0 in all.
#define GPU_DOUBLE(Status, name, parameters, ...) \
  extern "C" Status name parameters {             \
    __VA_ARGS__;                                  \
    return Status{};                              \
  }
#define DRIVER(...) GPU_DOUBLE(CUresult, __VA_ARGS__)

#endif  // TESTS_GPU_DOUBLE_MACHINE_H_
