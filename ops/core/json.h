// Just enough to write JSON. Reading it is Python's job.
#ifndef OPS_CORE_JSON_H_
#define OPS_CORE_JSON_H_

#include <cstdio>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "ops/core/error.h"

namespace convxla::json {

inline std::string String(std::string_view text) {
  std::string quoted = "\"";
  for (const unsigned char c : text) {
    char escape[8] = {static_cast<char>(c)};
    if (c < 0x20 || c == '"' || c == '\\') std::snprintf(escape, sizeof escape, "\\u%04x", c);
    quoted += escape;
  }
  return quoted + '"';
}

inline std::string Bool(bool value) { return value ? "true" : "false"; }

// The values are JSON already.
inline std::string Object(std::initializer_list<std::pair<const char*, std::string>> members) {
  std::string text;
  for (const auto& [key, value] : members)
    text += Concat(text.empty() ? "\"" : ", \"", key, "\": ", value);
  return "{" + text + "}";
}

template <class Items, class ToJson>
std::string Array(const Items& items, ToJson to_json) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ", ") + to_json(item);
  return "[" + text + "]";
}

}  // namespace convxla::json

#endif  // OPS_CORE_JSON_H_
