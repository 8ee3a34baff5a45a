#ifndef OPS_CORE_DEVICE_H_
#define OPS_CORE_DEVICE_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "ops/core/algorithm.h"
#include "ops/core/problem.h"

namespace convxla {

// All that planning needs to know of a device.
struct DeviceDescription {
  std::string name;      // Processor and instruction set, or GPU model.
  std::string versions;  // Of this engine and of the libraries that it calls.
  // Its memory is not the host's, and it is tuned to exact shapes, at once. Whose GPU it is shows
  // only in ops/gpu.
  bool is_gpu = false;
  int ordinal = 0;
  bool has_bfloat16 = true;    // If not, its libraries are given float32.
  int compute_capability = 0;  // NVIDIA's: 80 for sm_80.
  int multiprocessors = 1;
  int shared_bytes = 48 << 10;  // The most that a block may have.
};

// to[i] = from[i + offset], converted to its type, or zero where that lies outside `from`. One
// such copy pads, slices, transposes and casts.
struct Copy {
  TensorShape from;
  TensorShape to;
  Dims offset{};
};

// Memory that is freed when the last reference goes. Null means that there was none to be had.
using Memory = std::shared_ptr<void>;
// The framework's allocator. It may return null, and aligns to at least 16 bytes.
using Allocator = std::function<Memory(int64_t bytes)>;

// A processor together with the caller's thread pool or stream, valid for one call. Work may be
// asynchronous, and is done in order; methods that return something wait for it.
class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceDescription& description() const = 0;
  virtual int threads() const { return 1; }

  // The algorithms to consider, in a fixed order.
  virtual std::vector<std::shared_ptr<const Algorithm>> Algorithms(const Problem& problem,
                                                                   const Resources& resources) = 0;
  // The names of the general ones, for when the picker is left with none, best first.
  virtual std::vector<std::string> DefaultAlgorithms() const = 0;
  // The algorithm of that name, or null.
  virtual std::shared_ptr<const Algorithm> Find(const std::string& name) = 0;

  // The steps of a plan.
  virtual void Fill(void* data, int64_t bytes, uint8_t value) = 0;
  virtual void RunCopy(const Copy& copy, const void* from, void* to) = 0;
  // Applies a fused problem's epilogue to `sums`, which has the output's shape and layout. Null
  // stands for zeros.
  virtual void RunEpilogue(const Problem& problem, const void* sums, DType sums_type,
                           const Operands& operands) = 0;

  // What the picker needs.
  virtual Memory Allocate(int64_t bytes) = 0;
  virtual void Upload(void* to, const void* from, int64_t bytes) = 0;
  virtual void Download(void* to, const void* from, int64_t bytes) = 0;
  // How many of `count` elements, each `width` bytes wide, have `value` in all their bytes.
  virtual int64_t CountFilled(const void* data, int64_t count, int width, uint8_t value) = 0;
  // A hash of the bytes.
  virtual uint64_t Checksum(const void* data, int64_t bytes) = 0;
  // Waits until the device is idle, and returns the seconds that the work takes on it. It may run
  // the work more than once.
  virtual double Time(const std::function<void()>& work) = 0;
};

}  // namespace convxla

#endif  // OPS_CORE_DEVICE_H_
