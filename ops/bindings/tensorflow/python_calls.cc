#include "ops/bindings/tensorflow/python_calls.h"

#include <atomic>
#include <thread>

#include "ops/engine/c_api.h"

namespace convxla {
namespace {

std::atomic<int (*)()> holds_python_lock{nullptr};
std::atomic<void (*)(const char*)> tuning_listener{nullptr};

void TellTuningListener(const char* record) {
  if (const auto listener = tuning_listener.load()) CallPython([&] { listener(record); });
}

}  // namespace

void CallPython(const std::function<void()>& call) {
  if (holds_python_lock.load()()) {
    call();
  } else {
    std::thread(call).join();
  }
}

extern "C" void convxla_set_python_lock_query(int (*holds)()) { holds_python_lock = holds; }

extern "C" void convxla_set_python_tuning_listener(void (*listener)(const char*)) {
  tuning_listener = listener;
  convxla_set_tuning_listener(listener ? TellTuningListener : nullptr);
}

}  // namespace convxla
