#include "ops/autotune/trial_data.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "ops/core/error.h"
#include "ops/core/reference.h"

namespace convxla {
namespace {

// A prime, so that no stride of a tensor meets the same value twice in a row.
constexpr int64_t kPeriod = 4099;

// Whole numbers from -128 to 127. Divided by 128 they are exact in every float type.
double Value(void* Operands::* tensor, DType type, int64_t index) {
  static const auto table = [] {
    std::array<int8_t, kPeriod> values;
    std::mt19937 random(1);
    for (int8_t& value : values) value = static_cast<int8_t>(random());
    return values;
  }();
  const int64_t start = tensor == &Operands::input    ? 0
                        : tensor == &Operands::filter ? 1300
                        : tensor == &Operands::offset ? 600
                                                      : 2700;
  return table[(start + index) % kPeriod] * (IsInteger(type) ? 1 : 1. / 128);
}

// Far above rounding, and far below what one missing or misplaced term does to a short sum.
double Tolerance(const Problem& problem, bool tensor_cores) {
  const double growth = 1 + std::sqrt(problem.sum_length()) / 300;
  switch (problem.type) {
    case DType::kF64:
      return 1e-11 * growth;
    case DType::kF32:
      return (tensor_cores ? 1e-2 : 2e-4) * growth;
    case DType::kF16:
      return 1e-2;
    case DType::kBF16:
      return 4e-2;
    case DType::kI8:
      return 1e-5;
    case DType::kI32:
      break;
  }
  return 0;
}

}  // namespace

TrialData::TrialData(const Problem& problem, const Resources& resources)
    : problem_(problem), tolerance_(Tolerance(problem, resources.tensor_cores)) {
  if (problem.type == DType::kI8 && problem.epilogue.out_type == DType::kI8) {
    // Keeps most results clear of saturation.
    scalars_.scale = std::exp2(-7 - std::ceil(std::log2(problem.sum_length()) / 2));
  }
  if (resources.scaled && problem.kind == Kind::kFused) {
    scalars_.scale /= 2;
    scalars_.side_scale = -0.5;
    // Only a float convolution with a scale for each channel ever has one.
    has_offset_ = problem.epilogue.channel_scale && !IsInteger(problem.type);
  }
}

void TrialData::Write(Device& device, void* Operands::* tensor, DType type, int64_t elements,
                      void* to) const {
  const int64_t width = SizeOf(type), period = std::min(elements, kPeriod);
  std::vector<char> pattern(period * width);
  for (int64_t i = 0; i < period; ++i)
    StoreElement(pattern.data(), type, i, Value(tensor, type, i));
  const size_t bytes = elements * width;
  while (pattern.size() <
         std::min<size_t>(bytes, device.description().is_gpu ? 4 << 20 : 64 << 10)) {
    pattern.resize(2 * pattern.size());
    std::copy_n(pattern.begin(), pattern.size() / 2, pattern.begin() + pattern.size() / 2);
  }
  for (size_t done = 0; done < bytes; done += pattern.size()) {
    device.Upload(static_cast<char*>(to) + done, pattern.data(),
                  std::min(pattern.size(), bytes - done));
  }
}

void TrialData::ComputeSamples() {
  const TensorShape result = problem_.result();
  const auto first = problem_.kind == Kind::kBackwardInput ? &Operands::output : &Operands::input;
  const auto second =
      problem_.kind == Kind::kBackwardFilter ? &Operands::output : &Operands::filter;
  // About a millisecond's worth.
  const int64_t count = std::clamp<int64_t>(100000 / problem_.sum_length(), 6, 128);
  std::mt19937_64 random(2);
  for (int64_t i = 0; i < std::min(count, result.elements()); ++i) {
    const int64_t index = result.elements() <= count || i == 0 ? i
                          : i == 1 ? result.elements() - 1
                                   : static_cast<int64_t>(random() % result.elements());
    const Dims position = PositionOf(result, index);
    double sum = 0, squares = 0;
    ForEachTerm(problem_, position, false, [&](int64_t a, int64_t b) {
      const double term =
          a < 0 ? 0 : Value(first, problem_.type, a) * Value(second, problem_.type, b);
      sum += term;
      squares += term * term;
    });
    if (IsInteger(problem_.type)) sum = static_cast<int32_t>(static_cast<int64_t>(sum));
    typical_ = std::max(typical_, std::sqrt(squares) * scalars_.scale);
    if (problem_.kind == Kind::kFused) {
      const Epilogue& epilogue = problem_.epilogue;
      const double per_channel = Value(&Operands::bias, problem_.vector_type(), position[4]);
      if (has_offset_) sum += Value(&Operands::offset, problem_.vector_type(), position[4]);
      sum = ApplyEpilogue(problem_, scalars_, sum, epilogue.channel_scale ? per_channel : 1,
                          epilogue.bias ? per_channel : 0,
                          Value(&Operands::side_input, epilogue.side_type, index));
    }
    // Saturation, and float16's overflow, are part of the right answer.
    double stored;
    StoreElement(&stored, result.type, 0, sum);
    samples_.push_back({index, LoadElement(&stored, result.type, 0)});
  }
}

std::string TrialData::Check(Device& device, const void* result) {
  if (samples_.empty()) ComputeSamples();
  const DType type = problem_.result().type;
  for (const Sample& sample : samples_) {
    double stored;
    device.Download(&stored, static_cast<const char*>(result) + sample.index * SizeOf(type),
                    SizeOf(type));
    const double value = LoadElement(&stored, type, 0);
    // A fused multiply-add in a library's epilogue may tip a rounding to int8.
    const double allowed = type == DType::kI8 ? 1
                           : type == DType::kI32
                               ? 0
                               : tolerance_ * (typical_ + std::fabs(sample.value));
    if (value != sample.value && !(std::fabs(value - sample.value) <= allowed)) {
      return Concat("wrong result: element ", sample.index, " is ", std::to_string(value),
                    " and should be ", std::to_string(sample.value));
    }
  }
  return "";
}

}  // namespace convxla
