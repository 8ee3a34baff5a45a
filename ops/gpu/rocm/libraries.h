// AMD's libraries, opened on first use. Each getter throws, saying what to do, if its library is
// missing or of another major release than the headers that this was built with.
#ifndef OPS_GPU_ROCM_LIBRARIES_H_
#define OPS_GPU_ROCM_LIBRARIES_H_

#include <hip/hip_runtime_api.h>
#include <hip/hiprtc.h>
#include <miopen/miopen.h>

#include <string>

#include "ops/gpu/runtime/library.h"

namespace convxla::gpu::rocm {

struct Hip : Library {
  using Library::Library;
  CONVXLA_FUNCTION(hipRuntimeGetVersion);
  CONVXLA_FUNCTION(hipGetErrorString);
  CONVXLA_FUNCTION(hipGetLastError);
  CONVXLA_FUNCTION(hipGetDevice);
  CONVXLA_FUNCTION(hipSetDevice);
  CONVXLA_FUNCTION(hipGetDeviceProperties);
  CONVXLA_FUNCTION(hipStreamGetDevice);
  CONVXLA_FUNCTION(hipStreamSynchronize);
  CONVXLA_FUNCTION(hipFreeAsync);
  CONVXLA_FUNCTION(hipMemsetAsync);
  CONVXLA_FUNCTION(hipMemcpyAsync);
  CONVXLA_FUNCTION(hipModuleLoadData);
  CONVXLA_FUNCTION(hipModuleGetFunction);
  CONVXLA_FUNCTION(hipModuleLaunchKernel);
  CONVXLA_FUNCTION(hipEventCreate);
  CONVXLA_FUNCTION(hipEventDestroy);
  CONVXLA_FUNCTION(hipEventRecord);
  CONVXLA_FUNCTION(hipEventSynchronize);
  CONVXLA_FUNCTION(hipEventElapsedTime);
  CONVXLA_OVERLOAD(hipMallocAsync, hipError_t(void**, size_t, hipStream_t));
};

struct Miopen : Library {
  using Library::Library;
  CONVXLA_FUNCTION(miopenGetVersion);
  CONVXLA_FUNCTION(miopenGetErrorString);
  CONVXLA_FUNCTION(miopenCreateWithStream);
  CONVXLA_FUNCTION(miopenCreateTensorDescriptor);
  CONVXLA_FUNCTION(miopenDestroyTensorDescriptor);
  CONVXLA_FUNCTION(miopenSetNdTensorDescriptorWithLayout);
  CONVXLA_FUNCTION(miopenCreateConvolutionDescriptor);
  CONVXLA_FUNCTION(miopenDestroyConvolutionDescriptor);
  CONVXLA_FUNCTION(miopenInitConvolutionNdDescriptor);
  CONVXLA_FUNCTION(miopenSetConvolutionGroupCount);
  CONVXLA_FUNCTION(miopenSetConvolutionAttribute);
  CONVXLA_FUNCTION(miopenConvolutionForwardGetSolution);
  CONVXLA_FUNCTION(miopenConvolutionBackwardDataGetSolution);
  CONVXLA_FUNCTION(miopenConvolutionBackwardWeightsGetSolution);
  CONVXLA_FUNCTION(miopenConvolutionForwardImmediate);
  CONVXLA_FUNCTION(miopenConvolutionBackwardDataImmediate);
  CONVXLA_FUNCTION(miopenConvolutionBackwardWeightsImmediate);
};

struct Hiprtc : Library {
  using Library::Library;
  CONVXLA_FUNCTION(hiprtcVersion);
  CONVXLA_FUNCTION(hiprtcGetErrorString);
  CONVXLA_FUNCTION(hiprtcCreateProgram);
  CONVXLA_FUNCTION(hiprtcDestroyProgram);
  CONVXLA_FUNCTION(hiprtcCompileProgram);
  CONVXLA_FUNCTION(hiprtcGetProgramLogSize);
  CONVXLA_FUNCTION(hiprtcGetProgramLog);
  CONVXLA_FUNCTION(hiprtcGetCodeSize);
  CONVXLA_FUNCTION(hiprtcGetCode);
};

const Hip& GetHip();
const Miopen& GetMiopen();
const Hiprtc& GetHiprtc();

std::string HipVersion();
std::string MiopenVersion();
std::string HiprtcVersion();

// Each throws unless the status is success.
void Check(hipError_t status, const char* what);
void Check(miopenStatus_t status, const char* what);
void Check(hiprtcResult status, const char* what);

}  // namespace convxla::gpu::rocm

#endif  // OPS_GPU_ROCM_LIBRARIES_H_
