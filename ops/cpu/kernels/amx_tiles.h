// AMX's eight tile registers and its instructions. The baseline set emulates them, so that any x86
// processor can test what is built on them.
#ifndef OPS_CPU_KERNELS_AMX_TILES_H_
#define OPS_CPU_KERNELS_AMX_TILES_H_

#include "ops/cpu/kernels/vectors.h"

#if defined(CONVXLA_AMX) && CONVXLA_HAS_RECENT_ASSEMBLER
#define CONVXLA_AMX_NATIVE
#elif HWY_ARCH_X86 && !defined(__AVX2__)
#define CONVXLA_AMX_EMULATED
#endif

HWY_BEFORE_NAMESPACE();
namespace convxla::cpu::CONVXLA_ISA {

// Fills in all but the products.
void AddAmxPackings(Kernels& kernels);

namespace {

// Of a float32.
enum Part { kHigh, kMiddle, kLow, kParts };

// Tiles 0 to 3 are sums. The next two have rows of `depth` elements, and the last two `depth` rows.
constexpr int kFirstOfA = 4, kFirstOfB = 6, kTileCount = 8;

#if defined(CONVXLA_AMX_NATIVE)

class Tiles {
 public:
  static constexpr bool kIsEmulated = false;

  explicit Tiles(int depth) {
    struct alignas(64) {
      uint8_t palette = 1, reserved[15] = {};
      uint16_t row_bytes[16] = {};
      uint8_t rows[16] = {};
    } shapes;
    for (int i = 0; i < kTileCount; ++i) {
      shapes.row_bytes[i] = 4 * (i >= kFirstOfA && i < kFirstOfB ? depth : kAmxSide);
      shapes.rows[i] = i >= kFirstOfB ? depth : kAmxSide;
    }
    asm volatile("ldtilecfg %0" : : "m"(shapes) : "memory");
  }
  // Or every switch of threads would save them.
  ~Tiles() { asm volatile("tilerelease"); }

  template <int kTile>
  HWY_INLINE void Zero() {
    asm volatile("tilezero %%tmm%c0" : : "n"(kTile));
  }
  template <int kTile>
  HWY_INLINE void Load(const char* from, int64_t stride) {
    asm volatile("tileloadd (%0,%1), %%tmm%c2" : : "r"(from), "r"(stride), "n"(kTile));
  }
  template <int kTile>
  HWY_INLINE void Store(float* to, int64_t stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1)" : : "r"(to), "r"(stride), "n"(kTile) : "memory");
  }
  template <bool kInt8, int kSums, int kA, int kB>
  HWY_INLINE void MulAdd() {
    if constexpr (kInt8) {
      asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "n"(kSums), "n"(kA), "n"(kB));
    } else {
      asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "n"(kSums), "n"(kA), "n"(kB));
    }
  }
};

#elif defined(CONVXLA_AMX_EMULATED)

class Tiles {
 public:
  static constexpr bool kIsEmulated = true;

  explicit Tiles(int depth) : depth_(depth) {}

  template <int kTile>
  void Zero() {
    __builtin_memset(tiles_[kTile], 0, sizeof(Tile));
  }
  template <int kTile>
  void Load(const char* from, int64_t stride) {
    const int rows = kTile >= kFirstOfB ? depth_ : kAmxSide;
    const int elements = kTile >= kFirstOfB ? kAmxSide : depth_;
    for (int r = 0; r < rows; ++r)
      __builtin_memcpy(tiles_[kTile][r], from + r * stride, 4 * elements);
  }
  template <int kTile>
  void Store(float* to, int64_t stride) {
    for (int r = 0; r < kAmxSide; ++r)
      __builtin_memcpy(to + r * stride / 4, tiles_[kTile][r], 4 * kAmxSide);
  }
  template <bool kInt8, int kSums, int kA, int kB>
  void MulAdd() {
    MulAdd<kInt8>(tiles_[kSums], tiles_[kA], tiles_[kB]);
  }

 private:
  using Tile = int32_t[kAmxSide][kAmxSide];

  template <bool kInt8>
  static HWY_INLINE WordVector Dot(WordVector a, WordVector b, WordVector sum) {
    const Words d;
    if constexpr (kInt8) {
      const hn::Repartition<int8_t, Words> bytes;
      return hn::SumOfMulQuadAccumulate(d, hn::BitCast(bytes, a), hn::BitCast(bytes, b), sum);
    } else {
      const hn::Repartition<hwy::bfloat16_t, Words> pairs;
      const Vector products =
          hn::WidenMulPairwiseAdd(Floats(), hn::BitCast(pairs, a), hn::BitCast(pairs, b));
      return hn::BitCast(d, hn::Add(hn::BitCast(Floats(), sum), products));
    }
  }

  template <bool kInt8>
  HWY_NOINLINE void MulAdd(Tile& sums, const Tile& a, const Tile& b) const {
    const Words d;
    for (int r = 0; r < kAmxSide; ++r) {
      for (int c = 0; c < kAmxSide; c += kLanes) {
        WordVector sum = hn::LoadU(d, sums[r] + c);
        for (int k = 0; k < depth_; ++k)
          sum = Dot<kInt8>(hn::Set(d, a[r][k]), hn::LoadU(d, b[k] + c), sum);
        hn::StoreU(sum, d, sums[r] + c);
      }
    }
  }

  int depth_;
  Tile tiles_[kTileCount];
};

#endif

}  // namespace
}  // namespace convxla::cpu::CONVXLA_ISA
HWY_AFTER_NAMESPACE();

#endif  // OPS_CPU_KERNELS_AMX_TILES_H_
