#include "ops/engine/region/bands.h"

#include <algorithm>
#include <atomic>
#include <exception>

#include "ops/cpu/instruction_set.h"
#include "ops/engine/engine.h"
#include "ops/engine/settings.h"

namespace convxla {
namespace {

// With fewer, a band spends its time on fetching filters and on calls.
constexpr int64_t kLeastPixels = 64;
// Of any stage's work, what may be done twice.
constexpr double kMostOverlap = 0.3;

bool IsPointwise(const Problem& problem) {
  return std::all_of(problem.axes.begin(), problem.axes.end(), [](const Axis& axis) {
    return axis.filter == 1 && axis.stride == 1 && axis.pad_low == 0 && axis.pad_high == 0;
  });
}

const Problem* ProblemOf(const Stage& stage) {
  return stage.head() ? stage.head()->problem() : nullptr;
}

}  // namespace

std::unique_ptr<Bands> Bands::Plan(const ShapedProgram& program, const std::deque<Stage>& stages,
                                   int threads) {
  int64_t between = 0, filters = 0;
  for (const Stage& stage : stages) {
    const Problem* const problem = ProblemOf(stage);
    if (!stage.has_parts() || program.elements(stage.root()) == 0) return nullptr;
    if (problem && (problem->is_empty() || (problem->rank != 2 && !IsPointwise(*problem))))
      return nullptr;
    // A band has other padding, by which it would no longer be known as causal.
    if (problem && (problem->MayBeCausal(1) || problem->MayBeCausal(2))) return nullptr;
    if (&stage != &stages.back()) between = std::max(between, program.bytes(stage.root()));
    if (problem) filters += problem->filter().bytes();
  }
  // Bands gain nothing on what fits the caches whole, and lose where they evict the filters.
  const int64_t room = cpu::CacheBytes() / 2;
  if (between <= threads * room || filters > room) return nullptr;

  std::unique_ptr<Bands> bands(new Bands(program, stages));
  const int64_t rows = bands->PixelsOf(stages.back().root()) / bands->row_pixels_;
  const int64_t fewest = CeilDiv(between / bands->images_, room);
  for (int64_t count = fewest; count <= std::min(rows, 4 * fewest + 2 * threads); ++count) {
    if (cpu::Imbalance(count * bands->images_, threads) > 1.05 ||
        count * bands->images_ < 2 * threads)
      continue;
    if (!bands->Cut(count)) return nullptr;
    if (bands->buffer_bytes_[0] + bands->buffer_bytes_[1] > room + room / 2) continue;
    if (!bands->Pays()) return nullptr;
    bands->MakeHeads();
    return bands;
  }
  return nullptr;
}

Bands::Bands(const ShapedProgram& program, const std::deque<Stage>& stages)
    : program_(program), stages_(stages) {
  for (const Stage& stage : stages) {
    const Problem* const problem = ProblemOf(stage);
    if (!problem || IsPointwise(*problem)) continue;
    images_ = problem->batch;
    row_pixels_ = problem->axes[2].output();
  }
}

int64_t Bands::PixelsOf(int step) const {
  return program_.elements(step) / program_.shape(step).back() / images_;
}

int64_t Bands::PixelBytes(int step) const {
  return program_.shape(step).back() * SizeOf(program_[step].type);
}

bool Bands::Cut(int64_t count) {
  const int64_t rows = PixelsOf(stages_.back().root()) / row_pixels_;
  bands_.assign(count, Band(stages_.size()));
  buffer_bytes_[0] = buffer_bytes_[1] = 0;
  for (int64_t band = 0; band < count; ++band) {
    const int64_t first = rows * band / count, end = rows * (band + 1) / count;
    cpu::Range pixels = {first * row_pixels_, (end - first) * row_pixels_};
    for (size_t i = stages_.size(); i-- > 0;) {
      Part& part = bands_[band][i];
      part.pixels = pixels;
      if (i + 1 < stages_.size()) {
        int64_t& bytes = buffer_bytes_[i % 2];
        bytes = std::max(bytes, RoundUp(pixels.size * PixelBytes(stages_[i].root()), 64));
      }
      if (const Problem* const whole = ProblemOf(stages_[i])) {
        Problem& problem = part.problem = *whole;
        problem.batch = 1;
        if (IsPointwise(problem)) {
          problem.rank = 1;
          problem.axes = {Axis{}, Axis{}, Axis{pixels.size}};
        } else {
          Axis& down = problem.axes[1];
          const Axis& across = problem.axes[2];
          const int64_t top = pixels.begin / across.output() * down.stride - down.pad_low;
          const int64_t bottom =
              top + (pixels.size / across.output() - 1) * down.stride + down.window();
          down.pad_low = std::max<int64_t>(-top, 0);
          down.pad_high = std::max<int64_t>(bottom - down.input, 0);
          down.input = bottom - top - down.pad_low - down.pad_high;
          if (down.input <= 0) return false;
          pixels = {(top + down.pad_low) * across.input, down.input * across.input};
        }
      }
      part.source_pixels = pixels;
    }
  }
  return true;
}

bool Bands::Pays() const {
  for (size_t i = 0; i < stages_.size(); ++i) {
    int64_t pixels = 0;
    for (const Band& band : bands_) pixels += band[i].pixels.size;
    if (pixels > (1 + kMostOverlap) * PixelsOf(stages_[i].root())) return false;
    if (pixels < kLeastPixels * static_cast<int64_t>(bands_.size())) return false;
  }
  return true;
}

void Bands::MakeHeads() {
  for (size_t i = 0; i < stages_.size(); ++i) {
    const size_t first = heads_.size();
    for (Band& band : bands_) {
      if (!stages_[i].head()) break;
      const auto fits = [&](const auto& head) { return *head->problem() == band[i].problem; };
      const auto made = std::find_if(heads_.begin() + first, heads_.end(), fits);
      band[i].head = made != heads_.end()
                         ? made->get()
                         : heads_.emplace_back(stages_[i].head()->ForPart(band[i].problem)).get();
    }
  }
}

bool Bands::Suit(const RegionCall& call) const {
  // The cut depends on the threads, and a denylist speaks of whole problems.
  const std::shared_ptr<const Settings> settings = CurrentSettings();
  return !call.config.deterministic && !settings->deterministic && settings->denylist.empty();
}

void Bands::Run(const RegionCall& call, const void* source, void* result) const {
  auto& device = static_cast<cpu::CpuDevice&>(call.device);
  const int64_t tasks = images_ * bands_.size(), bytes = buffer_bytes_[0] + buffer_bytes_[1];
  const Memory buffers = cpu::AllocateOrThrow(device, device.threads() * bytes);
  cpu::AdviseHugePages(result, program_.bytes(stages_.back().root()));
  const std::unique_ptr<Device> one_thread = MakeCpuDevice({}, nullptr);
  const RegionCall own{call.inputs, call.keeping, call.config, *one_thread};
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  const auto run = [&](int64_t image, const Band& band, int worker) {
    const auto place = [&](const void* tensor, int step, int64_t pixel) {
      return cpu::At(const_cast<void*>(tensor),
                     (image * PixelsOf(step) + pixel) * PixelBytes(step));
    };
    const void* from =
        source ? place(source, stages_[0].source(), band[0].source_pixels.begin) : nullptr;
    for (size_t i = 0; i < stages_.size(); ++i) {
      const int root = stages_[i].root();
      const cpu::Range pixels = band[i].pixels;
      void* const to = i + 1 == stages_.size()
                           ? place(result, root, pixels.begin)
                           : cpu::At(buffers.get(), worker * bytes + i % 2 * buffer_bytes_[0]);
      stages_[i].RunPart(own, band[i].head, from, to,
                         {image * PixelsOf(root) + pixels.begin, pixels.size});
      from = to;
    }
  };
  device.ParallelFor(this, tasks, device.threads(), [&](int64_t task, int worker) {
    try {
      run(task / bands_.size(), bands_[task % bands_.size()], worker);
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace convxla
