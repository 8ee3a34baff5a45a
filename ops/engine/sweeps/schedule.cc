#include "ops/engine/sweeps/schedule.h"

#include <algorithm>
#include <map>
#include <set>

#include "ops/cpu/elementwise/pass.h"

namespace convxla {
namespace {

// What it costs to write or read a vector that does not stay in a core's cache.
constexpr double kCyclesToMove = 8;
// Shorter rows leave vectors part empty.
constexpr int64_t kLeastColumns = 16;
// To make rows longer, an operand may be repeated up to this share of a sweep's elements.
constexpr int64_t kCheapShare = 8;

// A sweep's operations have its shape. So whatever is smaller, or is a sum, comes from a sweep of
// an earlier phase.
class Scheduler {
 public:
  explicit Scheduler(Values& values)
      : values_(values), is_stored_(values.size()), first_sweep_(values.size(), -1) {}

  std::vector<Sweep> Run() {
    FindSweeps();
    for (size_t sweep = 0; sweep < sweeps_.size(); ++sweep) Fill(sweep);
    return std::move(sweeps_);
  }

 private:
  bool IsComputedWith(int value, const Shape& shape) const {
    return values_[value].kind == Value::kOperation && values_[value].shape == shape;
  }
  const Shape& ShapeOfSweep(const Value& value) const {
    return value.kind == Value::kSum ? values_[value.arguments[0]].shape : value.shape;
  }

  void FindSweeps() {
    std::vector<int> phases(values_.size(), -1);
    for (const int result : values_.results) is_stored_[values_.StorageOf(result)] = true;
    for (int v = 0; v < values_.size(); ++v) {
      const Value& value = values_[v];
      if (value.kind != Value::kOperation && value.kind != Value::kSum) continue;
      phases[v] = 0;
      for (const int argument : value.arguments) {
        const bool from_memory = !IsComputedWith(argument, ShapeOfSweep(value));
        const int storage = values_.StorageOf(argument);
        phases[v] = std::max(phases[v], phases[storage] + from_memory);
        if (from_memory) is_stored_[storage] = true;
      }
    }
    // By phase and shape, and then by the sums' sizes.
    std::map<std::pair<int, Shape>, std::map<Shape, std::vector<int>>> sums;
    std::map<std::pair<int, Shape>, std::vector<int>> stored;
    for (int v = 0; v < values_.size(); ++v) {
      const Value& value = values_[v];
      const std::pair key(phases[v], ShapeOfSweep(value));
      if (value.kind == Value::kSum) {
        sums[key][value.sizes].push_back(v);
        stored[key];
      } else if (value.kind == Value::kOperation && is_stored_[v]) {
        stored[key].push_back(v);
      }
    }
    for (const auto& [key, results] : stored) {
      if (Elements(key.second) == 0) continue;
      sweeps_.push_back({key.second, results});
      for (const auto& [sizes, alike] : sums[key]) {
        if (!sweeps_.back().sums.empty()) sweeps_.push_back({key.second});
        sweeps_.back().sums = alike;
      }
    }
  }

  // Whether computing it again costs more than writing and reading it. One of its operands is taken
  // to be read anyway.
  bool IsWorthStoring(int root) const {
    const Shape& shape = values_[root].shape;
    double cycles = -kCyclesToMove;
    for (std::set<int> left{root}; !left.empty();) {
      const int v = *left.rbegin();
      left.erase(v);
      if (IsComputedWith(v, shape) && !is_stored_[v]) {
        cycles += cpu::CyclesPerVector(values_[v].operation);
        left.insert(values_[v].arguments.begin(), values_[v].arguments.end());
      } else if (values_[v].shape == shape) {
        cycles += kCyclesToMove;
      }
    }
    return cycles > 2 * kCyclesToMove;
  }

  void Fill(int index) {
    Sweep& sweep = sweeps_[index];
    std::set<int> left(sweep.stored.begin(), sweep.stored.end());
    for (const int sum : sweep.sums) left.insert(values_[sum].arguments[0]);
    while (!left.empty()) {
      const int v = *left.rbegin();
      left.erase(v);
      const int first = first_sweep_[v];
      if (first >= 0 && !is_stored_[v] && IsWorthStoring(v)) {
        is_stored_[v] = true;
        sweeps_[first].stored.push_back(v);
      }
      const bool computes = IsComputedWith(v, sweep.shape) && !(first >= 0 && is_stored_[v]);
      if (computes || values_[v].kind == Value::kConstant) {
        sweep.computed.push_back(v);
      } else {
        sweep.read.push_back({v, v});
      }
      if (!computes) continue;
      if (first < 0) first_sweep_[v] = index;
      left.insert(values_[v].arguments.begin(), values_[v].arguments.end());
    }
    std::reverse(sweep.computed.begin(), sweep.computed.end());
  }

  Values& values_;
  std::vector<Sweep> sweeps_;
  std::vector<bool> is_stored_;
  std::vector<int> first_sweep_;  // That computes it.
};

// The shape that an operand must be copied to, for the axes of `shape` from `first` on to be one
// row. Empty if it steps evenly through them as it is.
Shape CopyNeeded(const Values& values, int index, const Shape& shape, size_t first) {
  const Value& operand = values[index];
  Shape own = operand.shape;
  own.insert(own.begin(), shape.size() - own.size(), 1);
  const Shape row(own.begin() + first, own.end());
  bool even = std::equal(row.begin(), row.end(), shape.begin() + first);
  if (even && operand.kind == Value::kCrop) {
    const Shape& whole = values[operand.arguments[0]].shape;
    const auto outermost = std::find_if(row.begin(), row.end(), [](int64_t n) { return n > 1; });
    even = outermost == row.end() ||
           std::equal(outermost + 1, row.end(), whole.end() - (row.end() - outermost - 1));
  }
  if (even || Elements(row) == 1) return {};
  std::copy(shape.begin() + first, shape.end(), own.begin() + first);
  return own;
}

// The first of the axes that make up a row.
size_t RowStart(const Values& values, const Sweep& sweep) {
  const Shape& shape = sweep.shape;
  if (!sweep.sums.empty()) {
    const Shape& sizes = values[sweep.sums[0]].sizes;
    size_t first = 0, end = shape.size();
    while (sizes[first] == shape[first]) ++first;
    while (sizes[end - 1] == shape[end - 1]) --end;
    return Elements({shape.begin() + end, shape.end()}) > 1 ? end : first;
  }
  size_t first = shape.size();
  const auto is_cheap = [&](const Operand& operand) {
    const Shape copy = CopyNeeded(values, operand.value, shape, first - 1);
    return kCheapShare * Elements(copy) <= Elements(shape);
  };
  while (first > 0 && Elements({shape.begin() + first, shape.end()}) < kLeastColumns &&
         std::all_of(sweep.read.begin(), sweep.read.end(), is_cheap)) {
    --first;
  }
  return first;
}

}  // namespace

std::vector<Sweep> Schedule(Values& values) {
  std::vector<Sweep> sweeps;
  for (Sweep& sweep : Scheduler(values).Run()) {
    const size_t first = RowStart(values, sweep);
    for (Operand& operand : sweep.read) {
      const Shape shape = CopyNeeded(values, operand.value, sweep.shape, first);
      if (shape.empty()) continue;
      operand.source = values.size();
      values.list.push_back(
          {Value::kOperation, values[operand.value].type, shape, {operand.value}});
      sweeps.push_back(
          {shape, {operand.source}, {}, {operand.source}, {{operand.value, operand.value}}});
    }
    sweeps.push_back(std::move(sweep));
  }
  return sweeps;
}

}  // namespace convxla
