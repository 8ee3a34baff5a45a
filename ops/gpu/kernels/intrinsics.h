// What the kernels need of a GPU. NVRTC or hiprtc compiles the files in this folder at run time, as
// one text with no includes. They also compile for the host, where tests supply these functions.
//
// A kernel is a class with Arguments and a static Run(), which every thread of every block calls.
#ifndef OPS_GPU_KERNELS_INTRINSICS_H_
#define OPS_GPU_KERNELS_INTRINSICS_H_

#if defined(__CUDACC_RTC__) || defined(__HIPCC_RTC__)
#define CONVXLA_ON_GPU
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

namespace convxla::gpu::kernels {

using Half = unsigned short;  // The bits of a float16 or a bfloat16.

#ifndef CONVXLA_ON_GPU

int Thread();
int Block(int axis);
int Blocks(int axis);
float* Shared();
void Barrier();
void AtomicAdd(unsigned long long* total, unsigned long long term);
long long Cycles();

// Starts copying 4, 8 or 16 bytes to shared memory, or zeroing them if the source is not valid.
void CopyAsync(void* to, const void* from, int bytes, bool valid);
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
// The same with a pair of halves in each word: ldmatrix.x4, which may transpose, and mma.m16n8k16.
void LoadMatrices(const Half* row, bool transpose, unsigned (&fragments)[4]);
void MultiplyAdd(bool bfloat, const unsigned (&a)[4], const unsigned (&b)[2], float (&sums)[4]);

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

#ifdef __HIPCC_RTC__

// On RDNA3 the cycle counter has only 20 bits. The wall clock ticks at about 100 MHz.
CONVXLA_DEVICE long long Cycles() { return 20 * wall_clock64(); }

CONVXLA_DEVICE float FromFloat16(Half bits) { return __builtin_bit_cast(_Float16, bits); }
CONVXLA_DEVICE Half ToFloat16(float value) {
  return __builtin_bit_cast(Half, static_cast<_Float16>(value));
}

#else  // The rest is PTX.

CONVXLA_DEVICE long long Cycles() { return clock64(); }

// clang-format off
CONVXLA_DEVICE float FromFloat16(Half bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
CONVXLA_DEVICE Half ToFloat16(float value) {
  Half bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

CONVXLA_DEVICE void CopyAsync(void* to, const void* from, int bytes, bool valid) {
  const unsigned address = __cvta_generic_to_shared(to), read = valid ? bytes : 0;
#define CONVXLA_COPY(cache, size)                                         \
  asm volatile("cp.async." #cache ".shared.global [%0], [%1], " #size ", %2;" \
               : : "r"(address), "l"(from), "r"(read) : "memory")
  if (bytes == 16) CONVXLA_COPY(cg, 16);
  if (bytes == 8) CONVXLA_COPY(ca, 8);
  if (bytes == 4) CONVXLA_COPY(ca, 4);
}
CONVXLA_DEVICE void CommitCopies() { asm volatile("cp.async.commit_group;" : : : "memory"); }
template <int kPending>
CONVXLA_DEVICE void AwaitCopies() {
  asm volatile("cp.async.wait_group %0;" : : "n"(kPending) : "memory");
}

CONVXLA_DEVICE void LoadMatrices(const Half* row, bool transpose, unsigned (&bits)[4]) {
#define CONVXLA_LOAD(how)                                                                \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(bits[0]), "=r"(bits[1]), "=r"(bits[2]), "=r"(bits[3])              \
               : "r"(static_cast<unsigned>(__cvta_generic_to_shared(row))) : "memory")
  if (transpose) CONVXLA_LOAD(".trans"); else CONVXLA_LOAD("");
}
CONVXLA_DEVICE void LoadMatrices(const float* row, float (&fragments)[4]) {
  unsigned bits[4];
  LoadMatrices(reinterpret_cast<const Half*>(row), false, bits);
  for (int i = 0; i < 4; ++i) fragments[i] = __uint_as_float(bits[i]);
}

#define CONVXLA_MULTIPLY(shape, type, word)                                           \
  asm("mma.sync.aligned." #shape ".row.col.f32." #type "." #type ".f32"               \
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"              \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                    \
      : "r"(word(a[0])), "r"(word(a[1])), "r"(word(a[2])), "r"(word(a[3])),           \
        "r"(word(b[0])), "r"(word(b[1])))
CONVXLA_DEVICE void MultiplyAdd(const float (&a)[4], const float (&b)[2], float (&sums)[4]) {
  CONVXLA_MULTIPLY(m16n8k8, tf32, __float_as_uint);
}
CONVXLA_DEVICE void MultiplyAdd(bool bfloat, const unsigned (&a)[4], const unsigned (&b)[2],
                                float (&sums)[4]) {
  if (bfloat) CONVXLA_MULTIPLY(m16n8k16, bf16, ); else CONVXLA_MULTIPLY(m16n8k16, f16, );
}
// clang-format on

#endif
#endif

}  // namespace convxla::gpu::kernels

#endif  // OPS_GPU_KERNELS_INTRINSICS_H_
