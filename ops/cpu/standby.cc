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

// Where one thread can stand by. Each worker has its own, so a thread goes on with the same part of
// the images from layer to layer, and finds them in its cache.
struct alignas(64) Post {
  enum State { kVacant, kAway, kWaiting, kBeingHanded, kHanded };

  bool Change(State from, State to) { return state.compare_exchange_strong(from, to); }

  std::atomic<State> state{kVacant};
  std::shared_ptr<SharedWork> handed;
};
constexpr int kPosts = 256;
Post& PostOf(int worker) {
  static Post* const posts = new Post[kPosts];
  return posts[worker];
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

void Help(std::shared_ptr<SharedWork> work, int worker) {
  Post* const post = worker < kPosts && PostOf(worker).Change(Post::kVacant, Post::kAway)
                         ? &PostOf(worker)
                         : nullptr;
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
  if (worker < kPosts && PostOf(worker).Change(Post::kWaiting, Post::kBeingHanded)) {
    PostOf(worker).handed = work;
    PostOf(worker).state = Post::kHanded;
    return;
  }
  pool.schedule([work, worker] { Help(work, worker); });
}

Pace::Pace(uintptr_t site) : slot_(uint64_t{site} * 0x9e3779b97f4a7c15 >> (64 - kSlotBits)) {
  const uint64_t last = last_end.exchange(0);
  if (last == 0) return;
  const bool late = Microseconds() - (last >> kSlotBits) > uint64_t{kStandbyTime.count()};
  std::atomic<uint8_t>& times = late_times[last % (1 << kSlotBits)];
  times = late ? std::min(times + 1, kLateTimesToGiveUp) : 0;
}

Pace::~Pace() { last_end = Microseconds() << kSlotBits | slot_; }

bool Pace::next_comes_soon() const { return late_times[slot_] < kLateTimesToGiveUp; }

}  // namespace convxla::cpu
