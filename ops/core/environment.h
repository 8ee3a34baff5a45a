#ifndef OPS_CORE_ENVIRONMENT_H_
#define OPS_CORE_ENVIRONMENT_H_

#include <strings.h>

#include <cstdlib>

namespace convxla {

// A switch in the environment: 1 or true, 0 or false, and `otherwise` for anything else.
inline bool EnvironmentFlag(const char* name, bool otherwise) {
  const char* value = std::getenv(name);
  if (!value) return otherwise;
  if (!strcasecmp(value, "1") || !strcasecmp(value, "true")) return true;
  if (!strcasecmp(value, "0") || !strcasecmp(value, "false")) return false;
  return otherwise;
}

}  // namespace convxla

#endif  // OPS_CORE_ENVIRONMENT_H_
