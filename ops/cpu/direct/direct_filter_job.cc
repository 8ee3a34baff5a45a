#include "ops/cpu/direct/direct_filter_job.h"

#include "ops/cpu/instruction_set.h"
#include "ops/cpu/prefetcher.h"
#include "ops/cpu/reduction.h"

namespace convxla::cpu {
namespace {

// A panel of the output's gradient for this many pixels is reused for every row of the filter.
constexpr int64_t kBlockPixels = 128;

template <class T>
void AddRow(const char* from, char* to, int64_t count) {
  AddTo(reinterpret_cast<T*>(to), reinterpret_cast<const T*>(from), count);
}

}  // namespace

DirectFilterJob::DirectFilterJob(const Problem& problem, const Correlation& c,
                                 const Resources& resources)
    : c_(c), kernels_(ProductKernelsFor(problem.type)), workers_(resources.threads) {
  const int64_t bytes = kernels_.element_bytes, budget = CacheBytes() / 2 / bytes;
  panels_ = Panels(c.out_channels, kernels_);
  sums_step_ = RoundUp(c.out_channels, kernels_.lanes);
  sums_in_result_ = SizeOf(problem.type) == bytes && c.groups == 1 && sums_step_ == c.out_channels;
  // The input is copied once for each run of panels and the gradient once for each block of
  // channels, so neither should be small.
  panel_runs_ = Split::Even(panels_.count(), 256 / panels_.block);
  const int64_t columns = panel_runs_.block * panels_.block;
  channels_ =
      Split::Even(c.in_channels, std::clamp<int64_t>(budget / columns / c.taps(), 16, 256), 16);
  channels_.block = std::min(channels_.block, c.in_channels);

  blocks_ = PixelBlocks(c, kBlockPixels);
  const int64_t pitch = channels_.block % 32 ? channels_.block : SpreadPitch(channels_.block);
  patch_ = Patch(c, blocks_[0], pitch, false);
  const int64_t tasks = c.groups * channels_.count() * panel_runs_.count();
  parts_ = Split::Into(blocks_.count(),
                       ReductionParts(blocks_.count(), tasks, workers_, c.pixels() / 768));

  ScratchLayout local;
  patch_at_ = local.Add(patch_.elements(), bytes);
  panels_at_ = local.Add(blocks_[0].pixels(), columns, bytes);
  segments_at_ = local.Add(blocks_[0].pixels() + c_.taps() + 1, sizeof(int64_t));
  local_bytes_ = local.bytes();
  ScratchLayout scratch;
  sums_at_ = scratch.Add(parts_.count() - sums_in_result_, c.groups, c.taps(), c.in_channels,
                         sums_step_, bytes);
  locals_at_ = scratch.Add(workers_, local_bytes_);
  needs_ = {Cost(), scratch.bytes()};
}

double DirectFilterJob::Cost() const {
  const double vectors = 1. * sums_step_ / kernels_.lanes, rows = 1. * c_.taps() * c_.in_channels;
  const double copies = 3 * (vectors * channels_.count() +
                             CeilDiv(c_.in_channels, kernels_.lanes) * panel_runs_.count());
  const double products = std::max<double>(rows, kTileRows) * std::max(vectors, 1.5) * 1.05;
  return c_.groups * (c_.pixels() * (products + copies) + 6 * rows * vectors) *
         CyclesPerVector(kernels_);
}

char* DirectFilterJob::Sums(const Call& call, int64_t part, int64_t group) const {
  if (part == 0 && sums_in_result_) return static_cast<char*>(call.stage().data);
  const int64_t rows = ((part - sums_in_result_) * c_.groups + group) * c_.taps() * c_.in_channels;
  return At(call.scratch(), sums_at_ + rows * sums_step_ * kernels_.element_bytes);
}

void DirectFilterJob::RunTask(const Call& call, int64_t task, char* local) const {
  const Range channels = channels_[task % channels_.count()];
  const Range run = panel_runs_[(task /= channels_.count()) % panel_runs_.count()];
  const int64_t group = (task /= panel_runs_.count()) % c_.groups, part = task / c_.groups;
  const int64_t bytes = kernels_.element_bytes;
  char* const sums = Sums(call, part, group);
  int64_t* const segments = At<int64_t>(local, segments_at_);
  int64_t* const taps = segments + blocks_[0].pixels();
  for (int64_t tap = 0; tap <= c_.taps(); ++tap) taps[tap] = patch_.TapOffset(tap) * bytes;
  // With all the channels in one block, a tile's rows may run on from one tap into the next.
  const int64_t row_span = channels_.count() == 1 ? c_.taps() * channels.size : channels.size;

  Prefetcher ahead;
  for (int64_t b = parts_[part].begin; b < parts_[part].end(); ++b) {
    const PixelBlock block = blocks_[b];
    const char* const patch = patch_.Fill(
        call, block, {group * c_.in_channels + channels.begin, channels.size}, local + patch_at_);
    const int64_t row_bytes = block.columns.size * panels_.block * bytes;
    Tile tile{{},
              segments,
              block.planes.size * block.rows.size,
              block.columns.size,
              patch_.column_step()};
    const auto panel = [&](int64_t i) {
      return local + panels_at_ + i * tile.segment_count * row_bytes;
    };
    for (int64_t s = 0; s < tile.segment_count; ++s) {
      const int64_t plane = s / block.rows.size, row = s % block.rows.size;
      segments[s] = patch_.RowOffset(block, plane, row);
      const int64_t from =
          c_.OutputOffset(block.planes.begin + plane, block.rows.begin + row, block.columns.begin);
      for (int64_t i = 0; i < run.size; ++i) {
        const Range columns = panels_[run.begin + i];
        kernels_.gather(
            {call.output(from + (group * c_.out_channels + columns.begin) * c_.output_channel_step),
             call.problem().type, block.columns.size, c_.axes[2].output_step, columns.size,
             c_.output_channel_step, panel(i) + s * row_bytes, panels_.block, panels_.block});
      }
    }
    tile.b_step = panels_.block;
    tile.sums_step = sums_step_;
    tile.accumulate = b > parts_[part].begin;
    ahead.Clear();
    if (b + 1 < parts_[part].end()) {
      ahead.AddInput(call, c_, blocks_[b + 1], channels);
      ahead.AddOutput(
          call, c_, blocks_[b + 1],
          {run.begin * panels_.block, panels_[run.end() - 1].end() - run.begin * panels_.block});
    }
    ahead.Start(run.size * CeilDiv(c_.taps() * channels.size, kTileRows));

    for (int64_t i = 0; i < run.size; ++i) {
      const Range columns = panels_[run.begin + i];
      tile.b = panel(i);
      const char* tap_origin = patch;
      for (int64_t tap = 0, channel = 0, done = 0; tap < c_.taps();) {
        const int64_t rows = std::min<int64_t>(kTileRows, row_span - done);
        tile.sums = sums + ((tap * c_.in_channels + channels.begin + channel) * sums_step_ +
                            columns.begin) *
                               bytes;
        for (int r = 0; r < rows; ++r) {
          tile.a[r] = tap_origin + channel * bytes;
          if (++channel < channels.size) continue;
          channel = 0;
          tap_origin = patch + taps[++tap];
        }
        ahead.Step();
        TileFor(kernels_, rows, columns.size)(tile);
        done = done + rows == row_span ? 0 : done + rows;
      }
    }
  }
}

void DirectFilterJob::AddParts(const Call& call) const {
  const int64_t row_bytes = sums_step_ * kernels_.element_bytes;
  const DType type = call.problem().type;
  const auto add = IsInteger(type)       ? AddRow<uint32_t>
                   : type == DType::kF64 ? AddRow<double>
                                         : AddRow<float>;
  const Split rows{c_.taps() * c_.in_channels,
                   CeilDiv(256 << 10, row_bytes * parts_.count() * c_.groups)};
  call.ParallelFor(rows.count(), workers_, [&](int64_t task, int) {
    for (int64_t group = 0; group < c_.groups; ++group) {
      for (int64_t row = rows[task].begin; row < rows[task].end(); ++row) {
        char* const total = Sums(call, 0, group) + row * row_bytes;
        for (int64_t part = 1; part < parts_.count(); ++part) {
          add(Sums(call, part, group) + row * row_bytes, total, sums_step_);
        }
        const int64_t offset = row * c_.filter_in_step;
        if (!sums_in_result_)
          call.Store(total, 0, 1, &offset, {group * c_.out_channels, c_.out_channels});
      }
    }
  });
}

bool DirectFilterJob::Run(const Call& call, const char*) const {
  const int64_t tasks = parts_.count() * c_.groups * panel_runs_.count() * channels_.count();
  call.ParallelFor(tasks, workers_, [&](int64_t task, int worker) {
    RunTask(call, task, At(call.scratch(), locals_at_ + worker * local_bytes_));
  });
  if (parts_.count() > 1 || !sums_in_result_) AddParts(call);
  return true;
}

}  // namespace convxla::cpu
