#include "ops/autotune/report.h"

#include <cmath>
#include <cstdio>

#include "ops/autotune/denylist.h"
#include "ops/core/json.h"
#include "ops/core/problem_text.h"

namespace convxla {

void Log(const std::string& message) { std::fprintf(stderr, "tf_convxla: %s\n", message.c_str()); }

std::string Summary(const Record& record) {
  std::string times;
  for (const Outcome& outcome : record.candidates) {
    if (outcome.seconds < 0) continue;
    times += Concat(times.empty() ? "" : ", ", outcome.name, " ",
                    std::llround(outcome.seconds * 1e6), " us");
  }
  return Concat(ToString(record.problem), " -> ", record.algorithm, " (",
                record.timed ? times : "by the cost model", ")");
}

std::string Faults(const Record& record, const DeviceDescription& device) {
  std::string text;
  for (const Outcome& outcome : record.candidates) {
    if (!outcome.failed()) continue;
    text +=
        Concat(text.empty() ? "" : "\n", "algorithm ", outcome.name, " is excluded for ",
               ToString(record.problem), " on ", device.name, " (", device.versions,
               "): ", outcome.failure, ". To skip it in future, add this line to your denylist:\n",
               Denylist::Line(record.problem, device, outcome.name));
  }
  return text;
}

std::string ToJson(const Outcome& outcome) {
  // Whole nanoseconds, as printing a fraction would depend on the locale.
  return json::Object(
      {{"name", json::String(outcome.name)},
       {"time", outcome.seconds < 0 ? "null" : Concat(std::llround(outcome.seconds * 1e9), "e-9")},
       {"scratch", Concat(outcome.scratch_bytes)},
       {"failure", outcome.failure.empty() ? "null" : json::String(outcome.failure)}});
}

std::string ToJson(const Record& record) {
  return json::Object({{"problem", json::String(ToString(record.problem))},
                       {"device", json::String(record.device)},
                       {"versions", json::String(record.versions)},
                       {"context", json::String(record.context)},
                       {"algorithm", json::String(record.algorithm)},
                       {"level", Concat(record.level)},
                       {"timed", json::Bool(record.timed)},
                       {"postponed", json::Bool(record.postponed)},
                       {"candidates", json::Array(record.candidates,
                                                  [](auto& outcome) { return ToJson(outcome); })}});
}

}  // namespace convxla
