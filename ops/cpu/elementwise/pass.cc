#include "ops/cpu/elementwise/pass.h"

#include <algorithm>

#include "ops/cpu/call.h"
#include "ops/cpu/elementwise/pooling.h"
#include "ops/cpu/instruction_set.h"

namespace convxla::cpu {
namespace {

constexpr int64_t kTaskElements = 16 << 10;
// Enough rows that a narrow piece of a concat fills a few blocks.
constexpr int64_t kTaskRowsWithCuts = 96;
constexpr int64_t kRowsToStore = 128;
// So many blocks are added one after another. From there on, sums are taken as a tree.
constexpr int64_t kBlocksInSum = 32;

const char* Address(const Pass::Data& data, const View& view, int64_t offset) {
  const bool given = view.input < 0;
  return static_cast<const char*>(given ? data.given : data.inputs[view.input]) +
         (given ? offset - data.first_element : offset) * SizeOf(view.type);
}

}  // namespace

// One thread's run over some rows and columns.
class Pass::Runner {
 public:
  Runner(const Pass& pass, const Data& data) : pass_(pass), data_(data), kernels_(ActiveKernels()) {
    struct alignas(64) Line {
      float floats[kMaxLanes];
    };
    thread_local std::vector<Line> lines;
    thread_local std::vector<Value> values;
    lines.resize(std::max<size_t>(lines.size(), pass.buffers_ * Pitch() / kMaxLanes));
    values.assign(pass.instructions_.size(), {});
    buffers_ = reinterpret_cast<float*>(lines.data());
    values_ = values.data();
  }

  // The block's sums over columns go to its rows of the results, from `sums_at` on.
  void RunBlock(Range rows, Range columns, int64_t sums_at = 0) {
    const std::vector<Instruction>& instructions = pass_.instructions_;
    const int64_t start = rows.begin * pass_.columns_ + columns.begin - data_.first_element;
    const bool contiguous = rows.size == 1 || columns.size == pass_.columns_;
    for (size_t i = 0; i < instructions.size(); ++i) {
      const Instruction& instruction = instructions[i];
      Value& value = values_[i];
      if (instruction.kind == Instruction::kConstant) {
        value.stream = {instruction.copies.data(), 0};
        continue;
      }
      const bool is_stored = instruction.result >= 0 && instruction.kind != Instruction::kSum;
      const bool direct =
          is_stored && contiguous && pass_.types_[instruction.result] == DType::kF32;
      float* const to = direct ? Result(instruction) + start : Buffer(instruction);
      const Range own = instruction.per_row ? Range{0, 1} : columns;
      Stream from[3];
      for (size_t k = 0; k < instruction.arguments.size(); ++k)
        from[k] = values_[instruction.arguments[k]].stream;
      value.stream = {to};
      if (instruction.kind == Instruction::kKernel) {
        instruction.kernel(to, from, rows.size * own.size);
      } else if (instruction.kind == Instruction::kLoad) {
        Load(instruction, rows, own, to, direct, value);
      } else if (instruction.kind == Instruction::kRowMean) {
        kernels_.elementwise.row_sums(to, from[0].data, rows.size, columns.size, columns.size);
      } else if (instruction.kind == Instruction::kRepeat) {
        kernels_.f32.gather({from[0].data, DType::kF32, rows.size, 1 & from[0].index_mask, own.size,
                             0, to, own.size, own.size});
      } else if (pass_.summed_rows_ > 1) {
        from[instruction.arguments.size()] = {to};
        instruction.kernel(to, from, rows.size * columns.size);
      } else {
        kernels_.elementwise.row_sums(Result(instruction) + sums_at, from[0].data, rows.size,
                                      columns.size, 1);
      }
      if (is_stored && !direct) {
        Store(instruction.result, value.stream.data, start, contiguous ? 1 : rows.size,
              contiguous ? rows.size * columns.size : columns.size);
      }
    }
  }

  // The sums over these rows go to the results, from `sums_at` on.
  void SumRows(Range rows, Range columns, int64_t sums_at) {
    const int64_t height = std::min(rows.size, pass_.RowsInBlock(columns.size));
    for (const Instruction& sum : pass_.instructions_) {
      if (sum.kind == Instruction::kSum) std::fill_n(Buffer(sum), height * columns.size, 0.f);
    }
    for (int64_t row = rows.begin; row < rows.end(); row += height)
      RunBlock({row, std::min(height, rows.end() - row)}, columns);
    for (const Instruction& sum : pass_.instructions_) {
      if (sum.kind != Instruction::kSum) continue;
      float* const block = Buffer(sum);
      for (int64_t left = height; left > 1; left -= left / 2) {
        const Stream halves[] = {{block}, {block + (left - left / 2) * columns.size}};
        KernelOf(Operation::kAdd)(block, halves, left / 2 * columns.size);
      }
      std::copy_n(block, columns.size, Result(sum) + sums_at);
    }
  }

 private:
  struct Value {
    Stream stream{};
    // What a buffer of its own holds: so many copies of so many columns from that address.
    const char* held_from = nullptr;
    int64_t held_columns = 0, held_rows = 0;
  };

  // An odd number of lines, so that buffers do not meet in the cache.
  int64_t Pitch() const { return SpreadPitch(pass_.block_floats_); }
  float* Buffer(const Instruction& of) const { return buffers_ + of.buffer * Pitch(); }
  float* Result(const Instruction& of) const {
    return static_cast<float*>(data_.results[of.result]);
  }

  void Load(const Instruction& load, Range rows, Range columns, float* to, bool must_copy,
            Value& value) {
    const Shape& sizes = pass_.sizes_;
    // Within so many rows, every view steps evenly.
    const int64_t period = sizes[sizes.size() - 2];
    const int64_t first_run = sizes.size() == 2 ? rows.size : period - rows.begin % period;
    auto view = std::partition_point(load.views.begin(), load.views.end(), [&](const View& piece) {
      return piece.columns.end() <= columns.begin;
    });
    if (first_run >= rows.size && view->columns.end() >= columns.end() && !must_copy) {
      const char* const from =
          Address(data_, *view, view->Offset(sizes, rows.begin, columns.begin));
      if (view->type == DType::kF32 && (columns.size == 1 || view->column_stride() == 1) &&
          (rows.size == 1 || view->row_stride() == columns.size)) {
        value.stream = {reinterpret_cast<const float*>(from)};
        return;
      }
      if (load.owns_buffer && value.held_from == from && value.held_columns == columns.size &&
          value.held_rows >= rows.size) {
        return;
      }
      value = {{to}, from, columns.size, rows.size};
    } else {
      value.held_from = nullptr;
    }
    for (; view != load.views.end() && view->columns.begin < columns.end(); ++view) {
      const int64_t first = std::max(view->columns.begin, columns.begin);
      const int64_t count = std::min(view->columns.end(), columns.end()) - first;
      for (int64_t done = 0, run = first_run; done < rows.size; done += run, run = period) {
        kernels_.f32.gather(
            {Address(data_, *view, view->Offset(sizes, rows.begin + done, first)), view->type,
             std::min(run, rows.size - done), view->row_stride(), count, view->column_stride(),
             to + done * columns.size + first - columns.begin, columns.size, count});
      }
    }
  }

  void Store(int result, const float* block, int64_t start, int64_t rows, int64_t columns) const {
    void* const to = data_.results[result];
    if (pass_.types_[result] == DType::kF32) {
      return kernels_.f32.gather({block, DType::kF32, rows, columns, columns, 1,
                                  static_cast<float*>(to) + start, pass_.columns_, columns});
    }
    const OutputStage stage{kernels_.store, to, pass_.types_[result], /*plain=*/true};
    int64_t offsets[kRowsToStore];
    for (int64_t first = 0; first < rows; first += kRowsToStore) {
      const int64_t count = std::min(kRowsToStore, rows - first);
      for (int64_t r = 0; r < count; ++r) offsets[r] = start + (first + r) * pass_.columns_;
      stage.store(block + first * columns, columns, count, {&stage, offsets, 0, columns});
    }
  }

  const Pass& pass_;
  const Data& data_;
  const Kernels& kernels_;
  float* buffers_;
  Value* values_;
};

int64_t Pass::RowsInBlock(int64_t columns) const {
  // Whole vectors of rows leave the kernels no partial vector.
  const int64_t fit = block_floats_ / columns;
  return fit >= 2 * kMaxLanes ? fit & -kMaxLanes : fit;
}

void Pass::Run(const Data& data, Range rows, Range columns) const {
  if (has_float64_) return RunInFloat64(data, rows, columns);
  Runner runner(*this, data);
  for (int64_t column = columns.begin, count; column < columns.end(); column += count) {
    const int64_t cut = *std::upper_bound(cuts_.begin(), cuts_.end(), column);
    count = std::min(std::min(cut, columns.end()) - column, block_floats_);
    const int64_t height = RowsInBlock(count);
    for (int64_t row = rows.begin; row < rows.end(); row += height)
      runner.RunBlock({row, std::min(height, rows.end() - row)}, {column, count});
  }
}

void Pass::RunAll(const Data& data, CpuDevice& device) const {
  if (sums_ > 0) return RunWithSums(data, device);
  const Split columns =
      Split::Even(columns_, has_row_mean_ ? RoundUp(columns_, 64) : kTaskElements, 64);
  const Split rows = Split::Even(
      rows_, std::max(kTaskElements / columns_, cuts_.size() > 1 ? kTaskRowsWithCuts : 1));
  const int workers = WorkersFor(cycles_per_element_ * rows_ * columns_, device.threads());
  device.ParallelFor(this, rows.count() * columns.count(), workers, [&](int64_t task, int) {
    Run(data, rows[task / columns.count()], columns[task % columns.count()]);
  });
}

// Each task leaves a part of each of its sums, and then the parts are added.
void Pass::RunWithSums(const Data& data, CpuDevice& device) const {
  const bool over_rows = summed_rows_ > 1;
  const Split columns = Split::Even(columns_, block_floats_, kMaxLanes);
  const int64_t height = RowsInBlock(columns.block), groups = over_rows ? rows_ / summed_rows_ : 1;
  const Split rows = Split::Even(rows_ / groups, kBlocksInSum * height, height);
  const int64_t parts = over_rows ? rows.count() : columns.count();
  const int64_t width = over_rows ? columns_ : rows_, floats = groups * parts * width;

  std::vector<void*> results(data.results, data.results + types_.size() + sums_);
  const Memory memory =
      parts > 1 ? AllocateOrThrow(device, sums_ * floats * sizeof(float)) : nullptr;
  for (int i = 0; memory && i < sums_; ++i)
    results[types_.size() + i] = static_cast<float*>(memory.get()) + i * floats;
  const Data in_parts{data.inputs, data.given, results.data()};

  const int workers = WorkersFor(cycles_per_element_ * rows_ * columns_, device.threads());
  const int64_t tasks = groups * rows.count() * columns.count();
  device.ParallelFor(this, tasks, workers, [&](int64_t task, int) {
    const int64_t band = task / columns.count(), strip = task % columns.count();
    Range own = rows[band % rows.count()];
    own.begin += band / rows.count() * summed_rows_;
    Runner runner(*this, in_parts);
    if (over_rows) return runner.SumRows(own, columns[strip], band * width + columns[strip].begin);
    for (int64_t row = own.begin; row < own.end(); row += height)
      runner.RunBlock({row, std::min(height, own.end() - row)}, columns[strip],
                      strip * width + row);
  });
  for (size_t i = types_.size(); memory && i < results.size(); ++i) {
    Sum(groups, parts, width, 1, static_cast<float*>(results[i]),
        static_cast<float*>(data.results[i]), device);
  }
}

// The rewriter leaves float64 steps to TensorFlow, unless TensorFlow had fused them itself.
void Pass::RunInFloat64(const Data& data, Range rows, Range columns) const {
  std::vector<double> values(instructions_.size());
  for (int64_t row = rows.begin; row < rows.end(); ++row) {
    for (int64_t column = columns.begin; column < columns.end(); ++column) {
      for (size_t i = 0; i < values.size(); ++i) {
        const Instruction& instruction = instructions_[i];
        const auto argument = [&](size_t k) {
          return k < instruction.arguments.size() ? values[instruction.arguments[k]] : 0;
        };
        if (instruction.kind == Instruction::kLoad) {
          const View& view = instruction.views[0];
          values[i] =
              LoadElement(Address(data, view, view.Offset(sizes_, row, column)), view.type, 0);
        } else if (instruction.kind == Instruction::kKernel) {
          values[i] = Evaluate(instruction.operation, argument(0), argument(1), argument(2));
        } else {
          values[i] = instruction.value;
        }
        if (const int result = instruction.result; result >= 0) {
          StoreElement(data.results[result], types_[result],
                       row * columns_ + column - data.first_element, values[i]);
        }
      }
    }
  }
}

}  // namespace convxla::cpu
