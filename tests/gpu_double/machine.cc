#include "tests/gpu_double/machine.h"

#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>
#include <vector>

struct CUstream_st {
  std::shared_ptr<gpu_double::Queue> queue;
};

namespace gpu_double {

struct Queue {
  struct Item {
    Mark awaited;
    std::function<void()> work;
    bool copies;
  };
  CUcontext context;
  std::deque<Item> items;
  uint64_t done = 0, launches = 0;
};

namespace {

struct Block {
  size_t bytes;
  int device;
};

// It is never destroyed, as TensorFlow's threads outlive main().
struct Machine {
  std::recursive_mutex mutex;
  std::map<const char*, Block> blocks;
  std::vector<std::shared_ptr<Queue>> queues;  // The first are the contexts' own.
};
Machine& machine = *[] {
  auto* const made = new Machine;
  for (int i = 0; i < kDevices; ++i) made->queues.emplace_back(new Queue{ContextOf(i)});
  return made;
}();
using Lock = std::lock_guard<std::recursive_mutex>;

const std::shared_ptr<Queue>& QueueOf(CUstream stream) {
  if (stream > CU_STREAM_PER_THREAD) return stream->queue;
  if (!CurrentContext()) Misuse("the default stream is used with no current context");
  return machine.queues[CurrentContext()->device];
}

void Protect(const Queue& queue, bool every_device, int protection) {
  for (const auto& [start, block] : machine.blocks) {
    if (every_device || block.device == queue.context->device)
      mprotect(const_cast<char*>(start), block.bytes, protection);
  }
}

}  // namespace

std::atomic<long> counts[kCounters];
extern "C" long gpu_double_count(int counter) { return counts[counter]; }

void Misuse(const std::string& message) {
  std::fprintf(stderr, "GPU double: %s\n", message.c_str());
  std::abort();
}

CUcontext ContextOf(int device) {
  static CUctx_st contexts[kDevices] = {{0}, {1}};
  return &contexts[device];
}

CUcontext& CurrentContext() {
  thread_local CUcontext context;
  return context;
}

void* Reserve(size_t bytes) {
  return mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

bool Map(void* data, size_t bytes, int device) {
  const Lock lock(machine.mutex);
  if (bytes > FreeBytes(device)) return false;
  machine.blocks[static_cast<char*>(data)] = {bytes, device};
  return true;
}

size_t Unmap(void* data) {
  const Lock lock(machine.mutex);
  const auto node = machine.blocks.extract(static_cast<char*>(data));
  if (!node) Misuse("memory is freed that is not allocated");
  mprotect(data, node.mapped().bytes, PROT_NONE);
  return node.mapped().bytes;
}

size_t FreeBytes(int device) {
  const Lock lock(machine.mutex);
  size_t left = kMemoryBytes;
  for (const auto& [_, block] : machine.blocks) left -= block.device == device ? block.bytes : 0;
  return left;
}

int DeviceOf(const void* data, size_t bytes) {
  const Lock lock(machine.mutex);
  const char* const first = static_cast<const char*>(data);
  const auto after = machine.blocks.upper_bound(first);
  if (after == machine.blocks.begin()) return -1;
  const auto& [start, block] = *std::prev(after);
  return first + bytes <= start + block.bytes ? block.device : -1;
}

void RequireOnDevice(const void* data, size_t bytes, const std::string& what) {
  if (bytes > 0 && DeviceOf(data, bytes) < 0) Misuse(what + " is not in device memory");
}

CUstream NewStream() {
  const Lock lock(machine.mutex);
  return new CUstream_st{machine.queues.emplace_back(new Queue{CurrentContext()})};
}

CUcontext ContextOf(CUstream stream) {
  return stream > CU_STREAM_PER_THREAD ? stream->queue->context : CurrentContext();
}

void Enqueue(CUstream stream, std::function<void()> work, bool copies) {
  const Lock lock(machine.mutex);
  QueueOf(stream)->items.push_back({{}, std::move(work), copies});
}

void Launch(CUstream stream, CUcontext owner, const std::string& what, std::function<void()> work) {
  if (owner != CurrentContext() || owner != ContextOf(stream))
    Misuse(what + " is queued under another context than its own or its stream's");
  const Lock lock(machine.mutex);
  ++QueueOf(stream)->launches;
  Enqueue(stream, std::move(work));
}

uint64_t Clock(CUstream stream) {
  const Lock lock(machine.mutex);
  return QueueOf(stream)->launches;
}

Mark EndOf(CUstream stream) {
  const Lock lock(machine.mutex);
  const std::shared_ptr<Queue>& queue = QueueOf(stream);
  return {queue, queue->done + queue->items.size()};
}

void EnqueueWait(CUstream stream, Mark mark) {
  const Lock lock(machine.mutex);
  QueueOf(stream)->items.push_back({std::move(mark)});
}

void Await(const Mark& mark) {
  const Lock lock(machine.mutex);
  for (Queue* const queue = mark.queue.get(); queue && queue->done < mark.position;) {
    const Queue::Item item = std::move(queue->items.front());
    queue->items.pop_front();
    ++queue->done;
    Await(item.awaited);
    if (!item.work) continue;
    Protect(*queue, item.copies, PROT_READ | PROT_WRITE);
    item.work();
    Protect(*queue, item.copies, PROT_NONE);
  }
}

void AwaitAll() {
  const Lock lock(machine.mutex);
  for (const auto& queue : machine.queues) Await({queue, queue->done + queue->items.size()});
}

}  // namespace gpu_double
