#ifndef OPS_CORE_ERROR_H_
#define OPS_CORE_ERROR_H_

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace convxla {

// The values are those of absl::StatusCode, so that the frameworks can cast them.
enum class ErrorCode {
  kInvalidArgument = 3,
  kResourceExhausted = 8,
  kFailedPrecondition = 9,
  kUnimplemented = 12,
  kInternal = 13,
};

// What the engine throws. Each boundary (op kernel, XLA handler, C API) turns it into its own
// kind of status through Guarded().
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  ErrorCode code() const { return code_; }

 private:
  ErrorCode code_;
};

inline void Append(std::string& text, std::string_view piece) { text += piece; }
template <class T, class = std::enable_if_t<std::is_integral_v<T>>>
void Append(std::string& text, T number) {
  text += std::to_string(number);
}
inline void Append(std::string& text, const std::vector<int64_t>& numbers) {
  text += '[';
  for (size_t i = 0; i < numbers.size(); ++i) text += (i ? ", " : "") + std::to_string(numbers[i]);
  text += ']';
}

template <class... Pieces>
std::string Concat(const Pieces&... pieces) {
  std::string text;
  (Append(text, pieces), ...);
  return text;
}

template <class... Pieces>
[[noreturn]] void Fail(ErrorCode code, const Pieces&... pieces) {
  throw Error(code, Concat(pieces...));
}

// Throws kInvalidArgument unless the condition holds.
template <class... Pieces>
void Require(bool condition, const Pieces&... pieces) {
  if (!condition) Fail(ErrorCode::kInvalidArgument, pieces...);
}

// Runs `body`. If it throws, calls `report(code, message)` and returns false.
template <class Body, class Report>
bool Guarded(Body&& body, Report&& report) {
  try {
    body();
    return true;
  } catch (const Error& error) {
    report(error.code(), error.what());
  } catch (const std::bad_alloc&) {
    report(ErrorCode::kResourceExhausted, "out of host memory");
  } catch (const std::exception& error) {
    report(ErrorCode::kInternal, error.what());
  }
  return false;
}

}  // namespace convxla

#endif  // OPS_CORE_ERROR_H_
