#ifndef TESTS_NATIVE_REPLY_H_
#define TESTS_NATIVE_REPLY_H_

#include <string>

#include "ops/core/json.h"

namespace convxla::testing {

// The JSON that `body` gives, or {"error": ...}.
template <class Body>
const char* Reply(Body body) {
  static std::string reply;
  Guarded([&] { reply = body(); },
          [](ErrorCode, const char* message) {
            reply = json::Object({{"error", json::String(message)}});
          });
  return reply.c_str();
}

}  // namespace convxla::testing

#endif  // TESTS_NATIVE_REPLY_H_
