// NVIDIA's libraries, opened on first use. Each getter throws, saying what to install, if its
// library is missing or too old.
#ifndef OPS_GPU_CUDA_LIBRARIES_H_
#define OPS_GPU_CUDA_LIBRARIES_H_

#include <cublas_v2.h>
#include <cuda.h>
#include <cudnn.h>
#include <nvrtc.h>

#include <string>

#include "ops/gpu/runtime/library.h"

namespace convxla::gpu::cuda {

struct Driver : Library {
  using Library::Library;
  CONVXLA_FUNCTION(cuInit);
  CONVXLA_FUNCTION(cuDriverGetVersion);
  CONVXLA_FUNCTION(cuGetErrorString);
  CONVXLA_FUNCTION(cuDeviceGet);
  CONVXLA_FUNCTION(cuDeviceGetName);
  CONVXLA_FUNCTION(cuDeviceGetAttribute);
  CONVXLA_FUNCTION(cuDevicePrimaryCtxRetain);
  CONVXLA_FUNCTION(cuCtxGetCurrent);
  CONVXLA_FUNCTION(cuCtxGetDevice);
  CONVXLA_FUNCTION(cuCtxPushCurrent);
  CONVXLA_FUNCTION(cuCtxPopCurrent);
  CONVXLA_FUNCTION(cuStreamGetCtx);
  CONVXLA_FUNCTION(cuStreamSynchronize);
  CONVXLA_FUNCTION(cuMemAllocFromPoolAsync);
  CONVXLA_FUNCTION(cuMemFreeAsync);
  CONVXLA_FUNCTION(cuMemPoolCreate);
  CONVXLA_FUNCTION(cuMemPoolSetAttribute);
  CONVXLA_FUNCTION(cuMemsetD8Async);
  CONVXLA_FUNCTION(cuMemcpyHtoDAsync);
  CONVXLA_FUNCTION(cuMemcpyDtoHAsync);
  CONVXLA_FUNCTION(cuModuleLoadData);
  CONVXLA_FUNCTION(cuModuleGetFunction);
  CONVXLA_FUNCTION(cuFuncSetAttribute);
  CONVXLA_FUNCTION(cuLaunchKernel);
  CONVXLA_FUNCTION(cuEventCreate);
  CONVXLA_FUNCTION(cuEventDestroy);
  CONVXLA_FUNCTION(cuEventRecord);
  CONVXLA_FUNCTION(cuEventSynchronize);
  CONVXLA_FUNCTION(cuEventElapsedTime);
};

struct Cudnn : Library {
  using Library::Library;
  CONVXLA_FUNCTION(cudnnGetVersion);
  CONVXLA_FUNCTION(cudnnGetCudartVersion);
  CONVXLA_FUNCTION(cudnnGetErrorString);
  CONVXLA_FUNCTION(cudnnGetLastErrorString);
  CONVXLA_FUNCTION(cudnnCreate);
  CONVXLA_FUNCTION(cudnnSetStream);
  CONVXLA_FUNCTION(cudnnBackendCreateDescriptor);
  CONVXLA_FUNCTION(cudnnBackendDestroyDescriptor);
  CONVXLA_FUNCTION(cudnnBackendSetAttribute);
  CONVXLA_FUNCTION(cudnnBackendGetAttribute);
  CONVXLA_FUNCTION(cudnnBackendFinalize);
  CONVXLA_FUNCTION(cudnnBackendExecute);
};

struct Cublas : Library {
  using Library::Library;
  CONVXLA_FUNCTION(cublasCreate);
  CONVXLA_FUNCTION(cublasGetProperty);
  CONVXLA_FUNCTION(cublasGetStatusString);
  CONVXLA_FUNCTION(cublasSetStream);
  CONVXLA_FUNCTION(cublasSetMathMode);
  CONVXLA_OVERLOAD(cublasGemmEx,
                   cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int,
                                  int, const void*, const void*, cudaDataType, int, const void*,
                                  cudaDataType, int, const void*, void*, cudaDataType, int,
                                  cublasComputeType_t, cublasGemmAlgo_t));
};

struct Nvrtc : Library {
  using Library::Library;
  CONVXLA_FUNCTION(nvrtcVersion);
  CONVXLA_FUNCTION(nvrtcGetErrorString);
  CONVXLA_FUNCTION(nvrtcCreateProgram);
  CONVXLA_FUNCTION(nvrtcDestroyProgram);
  CONVXLA_FUNCTION(nvrtcCompileProgram);
  CONVXLA_FUNCTION(nvrtcGetProgramLogSize);
  CONVXLA_FUNCTION(nvrtcGetProgramLog);
  CONVXLA_FUNCTION(nvrtcGetNumSupportedArchs);
  CONVXLA_FUNCTION(nvrtcGetSupportedArchs);
  CONVXLA_FUNCTION(nvrtcGetCUBINSize);
  CONVXLA_FUNCTION(nvrtcGetCUBIN);
  CONVXLA_FUNCTION(nvrtcGetPTXSize);
  CONVXLA_FUNCTION(nvrtcGetPTX);
};

const Driver& GetDriver();
const Cudnn& GetCudnn();
const Cublas& GetCublas();
const Nvrtc& GetNvrtc();
// For a release of CUDA other than cuDNN's too. It stays open.
const Nvrtc& OpenNvrtc(int cuda_major);
// Opens them all, but does not start the driver.
void RequireLibraries();

std::string CudnnVersion();
std::string CublasVersion();
std::string NvrtcVersion();

// Each throws unless the status is success.
void Check(CUresult status, const char* what);
void Check(cudnnStatus_t status, const char* what);
void Check(cublasStatus_t status, const char* what);
void Check(nvrtcResult status, const char* what);

}  // namespace convxla::gpu::cuda

#endif  // OPS_GPU_CUDA_LIBRARIES_H_
