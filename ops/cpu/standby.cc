#include "ops/cpu/standby.h"

#include <algorithm>
#include <atomic>
#include <utility>

namespace convxla::cpu {
namespace {

// A few times what it takes to wake a thread, and more than Python takes between two eager ops.
constexpr std::chrono::microseconds kStandbyTime{300};
// After this a thread goes back to its pool, which may have other work or be waiting to close.
constexpr std::chrono::milliseconds kLongestTurn{20};

uint32_t HashBits(uint64_t number, int bits) { return number * 0x9e3779b97f4a7c15 >> (64 - bits); }

// Where one thread can stand by. Each worker has its own, so a thread goes on with the same part of
// the images from layer to layer, and finds them in its cache.
struct alignas(64) Post {
  enum State { kVacant, kAway, kWaiting, kBeingHanded, kHanded };

  bool Change(State from, State to) { return state.compare_exchange_strong(from, to); }

  std::atomic<State> state{kVacant};
  const void* pool = nullptr;  // Of the thread that has the post.
  std::shared_ptr<SharedWork> handed;
};

// Null if that worker cannot stand by. Pools seldom share a post, and then take turns at it.
Post* PostOf(const void* pool, int worker) {
  constexpr int kRowBits = 3, kWorkers = 256;
  static auto* const posts = new Post[1 << kRowBits][kWorkers];
  if (!pool || worker >= kWorkers) return nullptr;
  return &posts[HashBits(reinterpret_cast<uintptr_t>(pool), kRowBits)][worker];
}

// Null if nothing came in time, in which case the post has been given up.
std::shared_ptr<SharedWork> AwaitNext(Post& post, const SharedWork& last) {
  const auto is_handed = [&] { return post.state == Post::kHanded; };
  // The time counts from the end of the slowest worker's last task.
  SpinUntil([&] { return is_handed() || last.finished(); }, kStandbyTime);
  while (!SpinUntil(is_handed, kStandbyTime)) {
    if (post.Change(Post::kWaiting, Post::kVacant)) return nullptr;
  }
  std::shared_ptr<SharedWork> next = std::move(post.handed);
  post.state = Post::kAway;
  return next;
}

void Help(const void* pool, std::shared_ptr<SharedWork> work, int worker) {
  Post* post = PostOf(pool, worker);
  if (post && !post->Change(Post::kVacant, Post::kAway)) post = nullptr;
  if (post) post->pool = pool;
  const auto end_of_turn = std::chrono::steady_clock::now() + kLongestTurn;
  while (work) {
    const int64_t done = work->Work(worker);
    const bool stands_by =
        post && work->stands_by() && std::chrono::steady_clock::now() < end_of_turn;
    // Before the report, after which the next loop may begin at once.
    if (post) post->state = stands_by ? Post::kWaiting : Post::kVacant;
    work->Report(done);
    work = stands_by ? AwaitNext(*post, *work) : nullptr;
  }
}

// For each site, by its hash, how many times in a row the next loop came too late.
constexpr int kSlotBits = 12, kLateTimesToGiveUp = 2;
std::atomic<uint8_t> late_times[1 << kSlotBits];
// The last loop to end: the time in microseconds, and below it the slot.
std::atomic<uint64_t> last_end{0};

uint64_t Microseconds() {
  using std::chrono::steady_clock;
  return std::chrono::duration_cast<std::chrono::microseconds>(
             steady_clock::now().time_since_epoch())
      .count();
}

}  // namespace

void Recruit(const ThreadPool& pool, const std::shared_ptr<SharedWork>& work, int worker) {
  Post* const post = PostOf(pool.identity, worker);
  if (post && post->Change(Post::kWaiting, Post::kBeingHanded)) {
    const bool is_ours = post->pool == pool.identity;
    if (is_ours) post->handed = work;
    post->state = is_ours ? Post::kHanded : Post::kWaiting;
    if (is_ours) return;
  }
  pool.schedule([identity = pool.identity, work, worker] { Help(identity, work, worker); });
}

Pace::Pace(uintptr_t site) : slot_(HashBits(site, kSlotBits)) {
  const uint64_t last = last_end.exchange(0);
  if (last == 0) return;
  const bool late = Microseconds() - (last >> kSlotBits) > uint64_t{kStandbyTime.count()};
  std::atomic<uint8_t>& times = late_times[last % (1 << kSlotBits)];
  times = late ? std::min(times + 1, kLateTimesToGiveUp) : 0;
}

Pace::~Pace() { last_end = Microseconds() << kSlotBits | slot_; }

bool Pace::next_comes_soon() const { return late_times[slot_] < kLateTimesToGiveUp; }

}  // namespace convxla::cpu
