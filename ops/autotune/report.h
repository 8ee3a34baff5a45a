// What a tuning says to people and to Python.
#ifndef OPS_AUTOTUNE_REPORT_H_
#define OPS_AUTOTUNE_REPORT_H_

#include <string>

#include "ops/autotune/record.h"
#include "ops/core/device.h"

namespace convxla {

// Writes a line to standard error.
void Log(const std::string& message);

// One line with the choice and the times.
std::string Summary(const Record& record);

// For each candidate that ran and misbehaved, what it did and the line that denies it; or "".
std::string Faults(const Record& record, const DeviceDescription& device);

std::string ToJson(const Outcome& outcome);
std::string ToJson(const Record& record);

}  // namespace convxla

#endif  // OPS_AUTOTUNE_REPORT_H_
