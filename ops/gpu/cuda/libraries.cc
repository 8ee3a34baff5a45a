#include "ops/gpu/cuda/libraries.h"

#include <memory>

#include "ops/core/error.h"

namespace convxla::gpu::cuda {
namespace {

constexpr char kInstallAll[] = "Install it with: pip install 'tensorflow[and-cuda]'";

// Only its version may be asked of this: cuDNN aborts if it does any work without cuBLASLt.
const Cudnn& BareCudnn() {
  static const Cudnn* const cudnn = new Cudnn("libcudnn.so.9", kInstallAll);
  return *cudnn;
}

Driver OpenDriver() { return {"libcuda.so.1", "Install NVIDIA's driver, for CUDA 12 or later"}; }

// The other libraries must be of the CUDA release that cuDNN was built for.
int CudaOfCudnn() { return BareCudnn().cudnnGetCudartVersion() / 1000; }

template <class Type>
const Type* OpenFor(int cuda_major, const char* stem, const char* package) {
  return new Type(Concat(stem, ".so.", cuda_major), Concat("Install it with: pip install ", package,
                                                           cuda_major == 12 ? "-cu12" : ""));
}

}  // namespace

const Driver& GetDriver() {
  static const Driver* const driver = [] {
    auto opened = std::make_unique<Driver>(OpenDriver());
    if (const CUresult status = opened->cuInit(0)) {
      Fail(ErrorCode::kFailedPrecondition, "NVIDIA's driver finds no usable GPU: cuInit gave ",
           static_cast<int>(status));
    }
    return opened.release();
  }();
  return *driver;
}

const Cudnn& GetCudnn() {
  [[maybe_unused]] static const Library* const light =
      OpenFor<Library>(CudaOfCudnn(), "libcublasLt", "nvidia-cublas");
  GetNvrtc();  // cuDNN compiles some engines with it, and looks for it by name.
  return BareCudnn();
}

const Cublas& GetCublas() {
  GetCudnn();
  static const Cublas* const cublas = OpenFor<Cublas>(CudaOfCudnn(), "libcublas", "nvidia-cublas");
  return *cublas;
}

const Nvrtc& OpenNvrtc(int cuda_major) {
  const Nvrtc* opened = OpenFor<Nvrtc>(cuda_major, "libnvrtc", "nvidia-cuda-nvrtc");
  // NVRTC opens this by name, which fails outside the loader's path unless it is open already.
  int major = 0, minor = 0;
  opened->nvrtcVersion(&major, &minor);
  OpenLibrary(Concat("libnvrtc-builtins.so.", major, ".", minor));
  return *opened;
}

const Nvrtc& GetNvrtc() {
  static const Nvrtc& nvrtc = OpenNvrtc(CudaOfCudnn());
  return nvrtc;
}

void RequireLibraries() {
  OpenDriver();
  GetCublas();
}

std::string CudnnVersion() {
  const size_t version = GetCudnn().cudnnGetVersion();
  return Concat(version / 10000, ".", version / 100 % 100, ".", version % 100);
}

std::string CublasVersion() {
  std::string text;
  for (libraryPropertyType part : {MAJOR_VERSION, MINOR_VERSION, PATCH_LEVEL}) {
    int number = 0;
    Check(GetCublas().cublasGetProperty(part, &number), "cublasGetProperty");
    text += Concat(text.empty() ? "" : ".", number);
  }
  return text;
}

std::string NvrtcVersion() {
  int major = 0, minor = 0;
  Check(GetNvrtc().nvrtcVersion(&major, &minor), "nvrtcVersion");
  return Concat(major, ".", minor);
}

void Check(CUresult status, const char* what) {
  if (status == CUDA_SUCCESS) return;
  const char* message = nullptr;
  GetDriver().cuGetErrorString(status, &message);
  FailCall(status == CUDA_ERROR_OUT_OF_MEMORY, what, message ? message : "unknown CUDA error");
}

void Check(cudnnStatus_t status, const char* what) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  char detail[256] = "";
  GetCudnn().cudnnGetLastErrorString(detail, sizeof detail);
  FailCall(status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED, what,
           Concat(GetCudnn().cudnnGetErrorString(status), " ", detail));
}

void Check(cublasStatus_t status, const char* what) {
  if (status != CUBLAS_STATUS_SUCCESS)
    FailCall(status == CUBLAS_STATUS_ALLOC_FAILED, what, GetCublas().cublasGetStatusString(status));
}

void Check(nvrtcResult status, const char* what) {
  if (status != NVRTC_SUCCESS)
    FailCall(status == NVRTC_ERROR_OUT_OF_MEMORY, what, GetNvrtc().nvrtcGetErrorString(status));
}

}  // namespace convxla::gpu::cuda
