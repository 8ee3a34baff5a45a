#ifndef OPS_GPU_RUNTIME_SHARED_TABLE_H_
#define OPS_GPU_RUNTIME_SHARED_TABLE_H_

#include <mutex>
#include <string>
#include <unordered_map>

namespace convxla::gpu {

// Values that are slow to make, such as compiled kernels, for any number of threads.
template <class Value>
class SharedTable {
 public:
  // Others go on while make() runs. If two threads make one value, the first to finish counts.
  template <class Make>
  Value Get(const std::string& name, Make make) {
    std::unique_lock<std::mutex> lock(mutex_);
    if (const auto found = values_.find(name); found != values_.end()) return found->second;
    lock.unlock();
    Value made = make();
    lock.lock();
    return values_.try_emplace(name, std::move(made)).first->second;
  }

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, Value> values_;
};

}  // namespace convxla::gpu

#endif  // OPS_GPU_RUNTIME_SHARED_TABLE_H_
