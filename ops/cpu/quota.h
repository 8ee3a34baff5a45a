#ifndef OPS_CPU_QUOTA_H_
#define OPS_CPU_QUOTA_H_

#include <string>

namespace convxla::cpu {

// How many cores' worth of time this process's cgroups allow it, which is infinite if they set no
// limit. /proc and /sys are looked for under `root`.
double ReadCpuQuota(const std::string& root = "");

}  // namespace convxla::cpu

#endif  // OPS_CPU_QUOTA_H_
