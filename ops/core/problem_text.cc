#include "ops/core/problem_text.h"

#include <charconv>
#include <map>
#include <optional>
#include <vector>

#include "ops/core/error.h"

namespace convxla {
namespace {

// Each in the order of its enum.
constexpr std::string_view kKinds[] = {"forward", "backward_input", "backward_filter", "fused"};
constexpr std::string_view kTypes[] = {"f32", "f64", "f16", "bf16", "i32", "i8"};
constexpr std::string_view kLayouts[] = {"nhwc", "nchw"};
constexpr std::string_view kFilterLayouts[] = {"hwio", "ohwi", "oihw"};
constexpr std::string_view kActivations[] = {"none", "relu", "relu6",     "leaky_relu", "elu",
                                             "silu", "gelu", "hard_silu", "sigmoid",    "tanh"};
constexpr std::string_view kRoundings[] = {"nearest_even", "truncate"};

template <class Enum, size_t N>
std::optional<Enum> Find(const std::string_view (&names)[N], std::string_view name) {
  for (size_t i = 0; i < N; ++i) {
    if (names[i] == name) return static_cast<Enum>(i);
  }
  return std::nullopt;
}

template <class Enum, size_t N>
Enum Choose(const char* what, const std::string_view (&names)[N], std::string_view name) {
  if (auto found = Find<Enum>(names, name)) return *found;
  std::string choices;
  for (std::string_view choice : names) choices += Concat(choices.empty() ? "" : ", ", choice);
  Fail(ErrorCode::kInvalidArgument, "unknown ", what, " '", name, "'; choose from ", choices);
}

std::string_view Trimmed(std::string_view text) {
  while (!text.empty() && text.front() == ' ') text.remove_prefix(1);
  while (!text.empty() && text.back() == ' ') text.remove_suffix(1);
  return text;
}

std::vector<std::string_view> Split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t end = 0; end != text.npos; text.remove_prefix(end == text.npos ? 0 : end + 1)) {
    end = text.find(separator);
    parts.push_back(Trimmed(text.substr(0, end)));
  }
  return parts;
}

// In lower case, and with only one kind of space. The locale has no say in it.
std::string Plain(std::string_view text) {
  std::string plain(text);
  for (char& c : plain) {
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
    if (c >= '\t' && c <= '\r') c = ' ';
  }
  return plain;
}

int64_t Number(std::string_view key, std::string_view text) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  Require(error == std::errc() && end == text.data() + text.size(), key,
          " needs a 64-bit whole number, got '", text, "'");
  return value;
}

// The fields of a problem's text, each of which can be taken once.
class Fields {
 public:
  explicit Fields(std::string_view text) {
    for (std::string_view field : Split(text, ',')) {
      if (field.empty()) continue;
      const size_t equals = field.find('=');
      std::string_view key = Trimmed(field.substr(0, equals));
      const std::string_view value =
          equals == field.npos ? field : Trimmed(field.substr(equals + 1));
      if (Find<Kind>(kKinds, field)) key = "kind";
      if (Find<DType>(kTypes, field)) key = "type";
      if (Find<Layout>(kLayouts, field)) key = "layout";
      Require(fields_.emplace(key, value).second, "'", key, "' is given twice");
    }
  }

  bool Has(std::string_view key) const { return fields_.count(key) > 0; }

  std::string_view Take(std::string_view key, std::optional<std::string_view> otherwise = {}) {
    auto field = fields_.extract(key);
    Require(field || otherwise, "'", key, "=' is missing");
    return field ? field.mapped() : otherwise.value_or("");
  }

  void RequireAllTaken() const {
    for (const auto& field : fields_) Require(false, "unexpected field '", field.first, "'");
  }

 private:
  std::map<std::string_view, std::string_view> fields_;
};

void ParseAxes(Fields& fields, Problem& problem) {
  const std::string_view input = fields.Take("in");
  const size_t rank = Split(input, 'x').size();
  Require(rank <= 3, "in has ", rank, " dimensions; the most is 3");
  problem.rank = static_cast<int>(rank);
  const auto each = [&](std::string_view key, std::string_view text, auto set) {
    const auto parts = Split(text, 'x');
    Require(parts.size() == 1 || parts.size() == rank, key, " has ", parts.size(),
            " dimensions but in has ", rank);
    for (size_t i = 0; i < rank; ++i) set(problem.axes[3 - rank + i], parts[i % parts.size()], i);
  };
  const auto numbers = [&](std::string_view key, std::string_view text, int64_t Axis::* member) {
    each(key, text,
         [&](Axis& axis, std::string_view part, size_t) { axis.*member = Number(key, part); });
  };
  numbers("in", input, &Axis::input);
  numbers("filter", fields.Take("filter"), &Axis::filter);
  numbers("stride", fields.Take("stride", "1"), &Axis::stride);
  numbers("dilation", fields.Take("dilation", "1"), &Axis::dilation);
  each("pad", fields.Take("pad", "valid"), [](Axis& axis, std::string_view part, size_t index) {
    if (part == "same") return PadSame(axis, static_cast<int>(index));
    if (part == "valid") return;
    const auto sides = Split(part, ':');
    Require(sides.size() <= 2, "pad needs LOW:HIGH, got '", part, "'");
    axis.pad_low = Number("pad", sides.front());
    axis.pad_high = Number("pad", sides.back());
  });
}

void ParseEpilogue(Fields& fields, Problem& problem) {
  Epilogue& epilogue = problem.epilogue;
  const std::string_view natural = Name(problem.type == DType::kI8 ? DType::kF32 : problem.type);
  epilogue.channel_scale = fields.Has("scale");
  Require(fields.Take("scale", "channel") == "channel", "scale can only be scale=channel");
  epilogue.bias = fields.Has("bias");
  Require(fields.Take("bias", "bias") == "bias", "bias takes no value");
  epilogue.side_input = fields.Has("side");
  epilogue.side_type = ParseType(fields.Take("side", natural));
  epilogue.activation = ParseActivation(fields.Take("act", "none"));
  epilogue.out_type = ParseType(fields.Take("out", natural));
  epilogue.rounding = ParseRounding(fields.Take("round", "nearest_even"));
}

}  // namespace

std::string_view Name(DType type) { return kTypes[static_cast<int>(type)]; }
std::string_view Name(Activation activation) { return kActivations[static_cast<int>(activation)]; }
Activation ParseActivation(std::string_view name) {
  return Choose<Activation>("activation", kActivations, name);
}
DType ParseType(std::string_view name) { return Choose<DType>("type", kTypes, name); }
Rounding ParseRounding(std::string_view name) {
  return Choose<Rounding>("rounding", kRoundings, name);
}

std::string ToString(const Problem& problem) {
  std::string text;
  text.reserve(160);
  const auto add = [&](const auto&... pieces) { (Append(text, pieces), ...); };
  const auto add_axes = [&](const char* key, int64_t Axis::* member) {
    for (int i = 3 - problem.rank; i < 3; ++i) {
      add(i == 3 - problem.rank ? key : "x", problem.axes[i].*member);
      if (member == &Axis::pad_low) add(":", problem.axes[i].pad_high);
    }
  };
  add(kKinds[static_cast<int>(problem.kind)], ",", Name(problem.type), ",",
      kLayouts[static_cast<int>(problem.layout)], ",n=", problem.batch);
  add_axes(",in=", &Axis::input);
  add(",c=", problem.in_channels, ",k=", problem.out_channels);
  add_axes(",filter=", &Axis::filter);
  add_axes(",stride=", &Axis::stride);
  add_axes(",dilation=", &Axis::dilation);
  add_axes(",pad=", &Axis::pad_low);
  add(",groups=", problem.groups);
  if (problem.filter_layout != FilterLayout::kHWIO) {
    add(",", kFilterLayouts[static_cast<int>(problem.filter_layout)]);
  }
  if (problem.kind != Kind::kFused) return text;
  const Epilogue& epilogue = problem.epilogue;
  if (epilogue.channel_scale) add(",scale=channel");
  if (epilogue.bias) add(",bias");
  if (epilogue.side_input) add(",side=", Name(epilogue.side_type));
  if (epilogue.activation != Activation::kNone) add(",act=", Name(epilogue.activation));
  if (problem.type == DType::kI8) add(",out=", Name(epilogue.out_type));
  if (epilogue.rounding == Rounding::kTruncate) add(",round=truncate");
  return text;
}

Problem ParseProblem(std::string_view text) {
  try {
    const std::string plain = Plain(text);
    Fields fields(plain);
    Problem problem;
    problem.kind = Choose<Kind>("kind", kKinds, fields.Take("kind", "forward"));
    problem.type = ParseType(fields.Take("type", "f32"));
    problem.layout = Choose<Layout>("layout", kLayouts, fields.Take("layout", "nhwc"));
    problem.batch = Number("n", fields.Take("n", "1"));
    ParseAxes(fields, problem);
    problem.in_channels = Number("c", fields.Take("c"));
    problem.out_channels = Number("k", fields.Take("k"));
    problem.groups = Number("groups", fields.Take("groups", "1"));
    if (problem.kind == Kind::kFused) ParseEpilogue(fields, problem);
    fields.RequireAllTaken();
    problem.Validate();
    return problem;
  } catch (const Error& error) {
    Fail(error.code(), "cannot read the problem '", text.substr(0, 300), "': ", error.what(),
         ". An example: forward,f32,nhwc,n=8,in=56x56,c=64,k=64,filter=3x3,pad=same");
  }
}

}  // namespace convxla
