#include <cublas_v2.h>

#include "ops/core/dtype.h"
#include "tests/gpu_double/machine.h"

using namespace gpu_double;
using convxla::DType;

struct cublasContext {
  CUcontext context;
  CUstream stream;
};

namespace {

DType TypeOf(cudaDataType type) {
  return type == CUDA_R_64F   ? DType::kF64
         : type == CUDA_R_32F ? DType::kF32
         : type == CUDA_R_16F ? DType::kF16
                              : DType::kBF16;
}

}  // namespace

extern "C" cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transpose_a,
                                       cublasOperation_t transpose_b, int m, int n, int k,
                                       const void* alpha, const void* a, cudaDataType a_type,
                                       int lda, const void* b, cudaDataType b_type, int ldb,
                                       const void* beta, void* c, cudaDataType c_type, int ldc,
                                       cublasComputeType_t compute, cublasGemmAlgo_t) {
  ++counts[kProducts];
  for (const void* matrix : {a, b, static_cast<const void*>(c)})
    RequireOnDevice(matrix, 1, "a matrix");
  const DType scalars = compute == CUBLAS_COMPUTE_64F ? DType::kF64 : DType::kF32;
  const double weight = LoadElement(alpha, scalars, 0), kept = LoadElement(beta, scalars, 0);
  Launch(handle->stream, handle->context, "cublasGemmEx", [=] {
    for (int64_t j = 0; j < n; ++j) {
      for (int64_t i = 0; i < m; ++i) {
        double sum = 0;
        for (int64_t l = 0; l < k; ++l) {
          sum += LoadElement(a, TypeOf(a_type), transpose_a ? l + i * lda : i + l * lda) *
                 LoadElement(b, TypeOf(b_type), transpose_b ? j + l * ldb : l + j * ldb);
        }
        const double old = kept ? kept * LoadElement(c, TypeOf(c_type), i + j * ldc) : 0;
        StoreElement(c, TypeOf(c_type), i + j * ldc, weight * sum + old);
      }
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}

// clang-format off
#define CUBLAS(...) GPU_DOUBLE(cublasStatus_t, __VA_ARGS__)
CUBLAS(cublasCreate, (cublasHandle_t* handle), *handle = new cublasContext{CurrentContext()})
CUBLAS(cublasDestroy, (cublasHandle_t handle), delete handle)
CUBLAS(cublasSetStream, (cublasHandle_t handle, cudaStream_t stream), handle->stream = stream)
CUBLAS(cublasSetMathMode, (cublasHandle_t, cublasMath_t), )
CUBLAS(cublasLtCreate, (void** handle), *handle = ContextOf(0))
CUBLAS(cublasLtDestroy, (void*), )
CUBLAS(cublasGetProperty, (libraryPropertyType part, int* value),
       *value = part == MAJOR_VERSION ? kCudaVersion / 1000 : 5)
extern "C" const char* cublasGetStatusString(cublasStatus_t) { return "an error of the GPU double"; }
// clang-format on
