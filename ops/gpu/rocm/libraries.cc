#include "ops/gpu/rocm/libraries.h"

#include <hip/hip_version.h>
#include <miopen/version.h>

#include <array>

#include "ops/core/error.h"

namespace convxla::gpu::rocm {
namespace {

std::string Advice() {
  return Concat("This build of tf_convxla needs HIP ", HIP_VERSION_MAJOR, " and MIOpen ",
                MIOPEN_VERSION_MAJOR,
                ". Put ROCm's lib folder in LD_LIBRARY_PATH, or build tf_convxla with your ROCm");
}

std::array<size_t, 3> VersionOf(const Miopen& miopen) {
  std::array<size_t, 3> version{};
  miopen.miopenGetVersion(&version[0], &version[1], &version[2]);
  return version;
}

}  // namespace

const Hip& GetHip() {
  static const Hip& hip = *new Hip(Concat("libamdhip64.so.", HIP_VERSION_MAJOR), Advice());
  return hip;
}

const Miopen& GetMiopen() {
  static const Miopen& miopen = *[] {
    GetHip();                                         // So that it is this copy which MIOpen finds.
    const Miopen opened("libMIOpen.so.1", Advice());  // The name is the same in every release.
    if (const size_t major = VersionOf(opened)[0]; major != MIOPEN_VERSION_MAJOR)
      Fail(ErrorCode::kFailedPrecondition, "MIOpen ", major, " is not supported. ", Advice());
    return new Miopen(opened);
  }();
  return miopen;
}

const Hiprtc& GetHiprtc() {
  static const Hiprtc& hiprtc = *new Hiprtc(Concat("libhiprtc.so.", HIP_VERSION_MAJOR), Advice());
  return hiprtc;
}

std::string HipVersion() {
  int version = 0;
  Check(GetHip().hipRuntimeGetVersion(&version), "hipRuntimeGetVersion");
  return Concat(version / 10'000'000, ".", version / 100'000 % 100);
}

std::string MiopenVersion() {
  const auto [major, minor, patch] = VersionOf(GetMiopen());
  return Concat(major, ".", minor, ".", patch);
}

std::string HiprtcVersion() {
  int major = 0, minor = 0;
  Check(GetHiprtc().hiprtcVersion(&major, &minor), "hiprtcVersion");
  return Concat(major, ".", minor);
}

void Check(hipError_t status, const char* what) {
  if (status == hipSuccess) return;
  // Or the next of TensorFlow's kernels to ask would take the error for its own.
  (void)GetHip().hipGetLastError();
  FailCall(status == hipErrorOutOfMemory, what, GetHip().hipGetErrorString(status));
}

void Check(miopenStatus_t status, const char* what) {
  if (status != miopenStatusSuccess)
    FailCall(status == miopenStatusAllocFailed, what, GetMiopen().miopenGetErrorString(status));
}

void Check(hiprtcResult status, const char* what) {
  if (status != HIPRTC_SUCCESS)
    FailCall(status == HIPRTC_ERROR_OUT_OF_MEMORY, what, GetHiprtc().hiprtcGetErrorString(status));
}

}  // namespace convxla::gpu::rocm
