#include "ops/cpu/direct/filter_sums.h"

#include "ops/cpu/reduction.h"

namespace convxla::cpu {
namespace {

template <class T>
void AddRow(const char* from, char* to, int64_t count) {
  AddTo(reinterpret_cast<T*>(to), reinterpret_cast<const T*>(from), count);
}

}  // namespace

FilterSums::FilterSums(const Problem& problem, const Correlation& c, int lanes)
    : c_(c),
      pitch_(RoundUp(c.out_channels, lanes)),
      sum_bytes_(SizeOf(problem.vector_type())),
      in_result_(SizeOf(problem.type) == sum_bytes_ && c.groups == 1 && pitch_ == c.out_channels) {}

int64_t FilterSums::Bytes(int64_t parts) const {
  return ScratchLayout::Of(parts - in_result_, c_.groups, c_.taps(), c_.in_channels, pitch_,
                           sum_bytes_);
}

char* FilterSums::Of(const Call& call, int64_t part, int64_t group) const {
  if (part == 0 && in_result_) return static_cast<char*>(call.stage().data);
  const int64_t rows = ((part - in_result_) * c_.groups + group) * c_.taps() * c_.in_channels;
  return At(call.scratch(), rows * pitch_ * sum_bytes_);
}

void FilterSums::Finish(const Call& call, int64_t parts, int workers) const {
  if (parts == 1 && in_result_) return;
  const int64_t row_bytes = pitch_ * sum_bytes_;
  const DType type = call.problem().type;
  const auto add = IsInteger(type)       ? AddRow<uint32_t>
                   : type == DType::kF64 ? AddRow<double>
                                         : AddRow<float>;
  const Split rows{c_.taps() * c_.in_channels, CeilDiv(32 << 10, row_bytes * parts * c_.groups)};
  workers = std::clamp<int64_t>(rows.count() / 4, 1, workers);
  call.ParallelFor(rows.count(), workers, [&](int64_t task, int) {
    for (int64_t group = 0; group < c_.groups; ++group) {
      for (int64_t row = rows[task].begin; row < rows[task].end(); ++row) {
        char* const total = Of(call, 0, group) + row * row_bytes;
        for (int64_t part = 1; part < parts; ++part)
          add(Of(call, part, group) + row * row_bytes, total, pitch_);
        const int64_t offset = row * c_.filter_in_step;
        if (!in_result_)
          call.Store(total, 0, 1, &offset, {group * c_.out_channels, c_.out_channels});
      }
    }
  });
}

}  // namespace convxla::cpu
