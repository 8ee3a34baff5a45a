// A hiprtc that compiles for the host's emulator.
#include <hip/hiprtc.h>

#include <cstring>

#include "tests/native/host_compiler.h"

struct _hiprtcProgram {
  std::string source, code;
};

// clang-format off
#define HIPRTC(name, parameters, ...) \
  hiprtcResult name parameters { __VA_ARGS__; return HIPRTC_SUCCESS; }
const char* hiprtcGetErrorString(hiprtcResult) { return "the host's compiler failed"; }
HIPRTC(hiprtcVersion, (int* major, int* minor), *major = 9; *minor = 0)
HIPRTC(hiprtcCreateProgram,
       (hiprtcProgram* program, const char* source, const char*, int, const char**, const char**),
       *program = new _hiprtcProgram{source})
HIPRTC(hiprtcDestroyProgram, (hiprtcProgram* program), delete *program)
HIPRTC(hiprtcCompileProgram, (hiprtcProgram program, int, const char**),
       program->code = convxla::testing::CompileForHost(program->source);
       if (program->code.empty()) return HIPRTC_ERROR_COMPILATION)
HIPRTC(hiprtcGetProgramLogSize, (hiprtcProgram, size_t* size), *size = 0)
HIPRTC(hiprtcGetProgramLog, (hiprtcProgram, char*), )
HIPRTC(hiprtcGetCodeSize, (hiprtcProgram program, size_t* size), *size = program->code.size() + 1)
HIPRTC(hiprtcGetCode, (hiprtcProgram program, char* code), std::strcpy(code, program->code.c_str()))
// clang-format on
