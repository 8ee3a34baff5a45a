#include "ops/bindings/tensorflow/broadcast_epilogue.h"

#include <algorithm>

#include "ops/core/reference.h"

namespace convxla {
namespace {

// Where a term's values for a row of the result begin.
int64_t RowStart(const Term& term, const Shape& shape, int64_t row) {
  int64_t start = 0, step = term.shape.empty() ? 1 : term.shape.back();
  for (size_t back = 2; back <= term.shape.size(); ++back) {
    const int64_t size = shape[shape.size() - back], own = term.shape[term.shape.size() - back];
    if (own > 1) start += row % size * step;
    row /= size;
    step *= own;
  }
  return start;
}

template <class T>
void ApplyAs(const Problem& problem, double slope, const std::vector<Term>& terms,
             const Shape& shape, void* result, int64_t begin, int64_t end) {
  const DType native = problem.vector_type();
  const int64_t length = shape.back();
  std::vector<T> sums(length), converted(length);
  const Activation activation = problem.epilogue.activation;
  Problem last_step = problem;
  last_step.epilogue.side_input = false;
  Operands scalars;
  scalars.slope = slope;
  for (int64_t row = begin; row < end; ++row) {
    std::fill(sums.begin(), sums.end(), 0);
    for (const Term& term : terms) {
      const int64_t start = RowStart(term, shape, row);
      const T* values = converted.data();
      if (term.shape.empty() || term.shape.back() == 1) {
        std::fill(converted.begin(), converted.end(), LoadElement(term.data, term.type, start));
      } else if (term.type == native) {
        values = static_cast<const T*>(term.data) + start;
      } else {
        for (int64_t i = 0; i < length; ++i)
          converted[i] = LoadElement(term.data, term.type, start + i);
      }
      const T weight = term.weight;
      for (int64_t i = 0; i < length; ++i)
        sums[i] = term.multiplies ? sums[i] * values[i] : sums[i] + weight * values[i];
    }
    if (problem.epilogue.out_type == native &&
        (activation == Activation::kNone || activation == Activation::kRelu)) {
      T* out = static_cast<T*>(result) + row * length;
      const bool relu = activation == Activation::kRelu;
      for (int64_t i = 0; i < length; ++i) out[i] = relu && sums[i] < 0 ? 0 : sums[i];
      continue;
    }
    for (int64_t i = 0; i < length; ++i) {
      StoreElement(result, problem.epilogue.out_type, row * length + i,
                   ApplyEpilogue(last_step, scalars, sums[i], 1, 0, 0));
    }
  }
}

}  // namespace

template <class T>
void ChannelVector::Combine(const Term& term, const void* data, bool scalar) {
  if (static_cast<int64_t>(room_.size()) < channels_) room_.resize(channels_);
  T* const combined = reinterpret_cast<T*>(room_.data());
  if (!data_) {
    std::fill_n(combined, channels_, term.multiplies ? 1 : 0);
  } else if (data_ != combined) {
    std::copy_n(static_cast<const T*>(data_), channels_, combined);
  }
  data_ = combined;
  const T weight = term.weight;
  const auto apply = [&, channels = channels_, multiplies = term.multiplies](auto value) {
    for (int64_t i = 0; i < channels; ++i)
      combined[i] = multiplies ? combined[i] * value(i) : combined[i] + weight * value(i);
  };
  if (term.type == type_ && !scalar)
    return apply([&](int64_t i) { return static_cast<const T*>(data)[i]; });
  apply([&](int64_t i) { return static_cast<T>(LoadElement(data, term.type, scalar ? 0 : i)); });
}

void ChannelVector::Take(const Term& term, void* data) {
  const bool scalar =
      std::all_of(term.shape.begin(), term.shape.end(), [](int64_t size) { return size == 1; });
  if (!data_ && term.type == type_ && term.weight == 1 && !scalar) {
    data_ = data;
  } else if (type_ == DType::kF64) {
    Combine<double>(term, data, scalar);
  } else {
    Combine<float>(term, data, scalar);
  }
}

void ApplyTerms(const Problem& problem, double slope, const std::vector<Term>& terms,
                const Shape& shape, void* result, int64_t begin, int64_t end) {
  (problem.type == DType::kF64 ? ApplyAs<double> : ApplyAs<float>)(problem, slope, terms, shape,
                                                                   result, begin, end);
}

}  // namespace convxla
