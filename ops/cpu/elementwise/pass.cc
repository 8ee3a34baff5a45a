#include "ops/cpu/elementwise/pass.h"

#include <algorithm>

#include "ops/cpu/call.h"
#include "ops/cpu/instruction_set.h"

namespace convxla::cpu {
namespace {

constexpr int64_t kTaskElements = 16 << 10;
// Enough rows that a narrow piece of a concat fills a few blocks.
constexpr int64_t kTaskRowsWithCuts = 96;
constexpr int64_t kRowsToStore = 128;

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

  void RunBlock(Range rows, Range columns) {
    const std::vector<Instruction>& instructions = pass_.instructions_;
    const int64_t start = rows.begin * pass_.columns_ + columns.begin - data_.first_element;
    const bool contiguous = rows.size == 1 || columns.size == pass_.columns_;
    float* const result = pass_.type_ == DType::kF32 && contiguous
                              ? static_cast<float*>(data_.result) + start
                              : nullptr;
    for (size_t i = 0; i < instructions.size(); ++i) {
      const Instruction& instruction = instructions[i];
      Value& value = values_[i];
      if (instruction.kind == Instruction::kConstant) {
        value.stream = {instruction.copies.data(), 0};
        continue;
      }
      const bool is_result = result && i + 1 == instructions.size();
      float* const to = is_result ? result : buffers_ + instruction.buffer * Pitch();
      const Range own = instruction.per_row ? Range{0, 1} : columns;
      if (instruction.kind == Instruction::kLoad) {
        Load(instruction, rows, own, to, is_result, value);
        continue;
      }
      Stream from[3];
      for (size_t k = 0; k < instruction.arguments.size(); ++k)
        from[k] = values_[instruction.arguments[k]].stream;
      if (instruction.kind == Instruction::kKernel) {
        instruction.kernel(to, from, rows.size * own.size);
      } else if (instruction.kind == Instruction::kRowMean) {
        kernels_.elementwise.row_means(to, from[0].data, rows.size, columns.size);
      } else {
        kernels_.f32.gather({from[0].data, DType::kF32, rows.size, 1 & from[0].index_mask, own.size,
                             0, to, own.size, own.size});
      }
      value.stream = {to};
    }
    if (result) return;
    const float* const block = values_[instructions.size() - 1].stream.data;
    Store(block, start, contiguous ? 1 : rows.size,
          contiguous ? rows.size * columns.size : columns.size);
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

  void Load(const Instruction& load, Range rows, Range columns, float* to, bool must_copy,
            Value& value) {
    const Shape& sizes = pass_.sizes_;
    // Within so many rows, every view steps evenly.
    const int64_t period = sizes[sizes.size() - 2];
    const int64_t first_run = sizes.size() == 2 ? rows.size : period - rows.begin % period;
    auto view = std::partition_point(load.views.begin(), load.views.end(), [&](const View& piece) {
      return piece.columns.end() <= columns.begin;
    });
    value.stream = {to};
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

  void Store(const float* block, int64_t start, int64_t rows, int64_t columns) const {
    if (pass_.type_ == DType::kF32) {
      return kernels_.f32.gather({block, DType::kF32, rows, columns, columns, 1,
                                  static_cast<float*>(data_.result) + start, pass_.columns_,
                                  columns});
    }
    const OutputStage stage{kernels_.store, data_.result, pass_.type_, /*plain=*/true};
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

void Pass::Run(const Data& data, Range rows, Range columns) const {
  if (has_float64_) return RunInFloat64(data, rows, columns);
  Runner runner(*this, data);
  for (int64_t column = columns.begin, count; column < columns.end(); column += count) {
    const int64_t cut = *std::upper_bound(cuts_.begin(), cuts_.end(), column);
    count = std::min(std::min(cut, columns.end()) - column, block_floats_);
    // Whole vectors of rows leave the kernels no partial vector.
    const int64_t fit = block_floats_ / count,
                  height = fit >= 2 * kMaxLanes ? fit & -kMaxLanes : fit;
    for (int64_t row = rows.begin; row < rows.end(); row += height)
      runner.RunBlock({row, std::min(height, rows.end() - row)}, {column, count});
  }
}

void Pass::RunAll(const Data& data, CpuDevice& device) const {
  const Split columns =
      Split::Even(columns_, has_row_mean_ ? RoundUp(columns_, 64) : kTaskElements, 64);
  const Split rows = Split::Even(
      rows_, std::max(kTaskElements / columns_, cuts_.size() > 1 ? kTaskRowsWithCuts : 1));
  const int workers = WorkersFor(cycles_per_element_ * rows_ * columns_, device.threads());
  device.ParallelFor(this, rows.count() * columns.count(), workers, [&](int64_t task, int) {
    Run(data, rows[task / columns.count()], columns[task % columns.count()]);
  });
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
      }
      StoreElement(data.result, type_, row * columns_ + column - data.first_element, values.back());
    }
  }
}

}  // namespace convxla::cpu
