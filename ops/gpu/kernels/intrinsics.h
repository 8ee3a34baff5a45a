// What the kernels need of a GPU. NVRTC compiles the files in this folder at run time, as one text
// with no includes. They also compile for the host, where tests supply these functions.
//
// A kernel is a class with Arguments and a static Run(), which every thread of every block calls.
#ifndef OPS_GPU_KERNELS_INTRINSICS_H_
#define OPS_GPU_KERNELS_INTRINSICS_H_

#ifdef __CUDACC_RTC__
#define CONVXLA_DEVICE __device__ __forceinline__
#define CONVXLA_RARELY_CALLED __device__ __noinline__
#define CONVXLA_UNROLL _Pragma("unroll")
#define CONVXLA_PRAGMA(text) _Pragma(#text)
#define CONVXLA_UNROLL_BY(count) CONVXLA_PRAGMA(unroll(count))
#else
#include <math.h>
#define CONVXLA_DEVICE inline
#define CONVXLA_RARELY_CALLED inline
#define CONVXLA_UNROLL
#define CONVXLA_UNROLL_BY(count)
#endif

namespace convxla::cuda::kernels {

#ifndef __CUDACC_RTC__

int Thread();
int Block(int axis);
int Blocks(int axis);
float* Shared();
void Barrier();
void AtomicAdd(unsigned long long* total, unsigned long long term);
long long Cycles();

// Starts copying to shared memory, or zeroing it if the source is not valid.
void CopyAsync(float* to, const float* from, int count, bool valid);
// Closes a group of copies.
void CommitCopies();
// Waits until no more than kPending of the thread's latest groups are under way.
void AwaitCopiesBut(int pending);
template <int kPending>
void AwaitCopies() {
  AwaitCopiesBut(kPending);
}

// A whole warp calls these two together; they are PTX's ldmatrix.x4 and mma.m16n8k8 for TF32.
void LoadMatrices(const float* row, float (&fragments)[4]);
void MultiplyAdd(const float (&a)[4], const float (&b)[2], float (&sums)[4]);

#else

CONVXLA_DEVICE int Thread() { return threadIdx.x; }
CONVXLA_DEVICE int Block(int axis) {
  return axis == 0 ? blockIdx.x : axis == 1 ? blockIdx.y : blockIdx.z;
}
CONVXLA_DEVICE int Blocks(int axis) {
  return axis == 0 ? gridDim.x : axis == 1 ? gridDim.y : gridDim.z;
}
CONVXLA_DEVICE float* Shared() {
  extern __shared__ __align__(16) float memory[];
  return memory;
}
CONVXLA_DEVICE void Barrier() { __syncthreads(); }
CONVXLA_DEVICE void AtomicAdd(unsigned long long* total, unsigned long long term) {
  atomicAdd(total, term);
}
CONVXLA_DEVICE long long Cycles() { return clock64(); }

// clang-format off
CONVXLA_DEVICE void CopyAsync(float* to, const float* from, int count, bool valid) {
  const unsigned address = __cvta_generic_to_shared(to), bytes = valid ? 4 * count : 0;
  if (count == 4) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 : : "r"(address), "l"(from), "r"(bytes) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;"
                 : : "r"(address), "l"(from), "r"(bytes) : "memory");
  }
}
CONVXLA_DEVICE void CommitCopies() { asm volatile("cp.async.commit_group;" : : : "memory"); }
template <int kPending>
CONVXLA_DEVICE void AwaitCopies() {
  asm volatile("cp.async.wait_group %0;" : : "n"(kPending) : "memory");
}

CONVXLA_DEVICE void LoadMatrices(const float* row, float (&fragments)[4]) {
  unsigned bits[4];
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(bits[0]), "=r"(bits[1]), "=r"(bits[2]), "=r"(bits[3])
               : "r"(static_cast<unsigned>(__cvta_generic_to_shared(row))) : "memory");
  for (int i = 0; i < 4; ++i) fragments[i] = __uint_as_float(bits[i]);
}
CONVXLA_DEVICE void MultiplyAdd(const float (&a)[4], const float (&b)[2], float (&sums)[4]) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),
        "r"(__float_as_uint(a[3])), "r"(__float_as_uint(b[0])), "r"(__float_as_uint(b[1])));
}
// clang-format on

#endif

}  // namespace convxla::cuda::kernels

#endif  // OPS_GPU_KERNELS_INTRINSICS_H_
