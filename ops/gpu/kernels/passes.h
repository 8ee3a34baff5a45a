// The kernels that make one pass over a tensor.
#ifndef OPS_GPU_KERNELS_PASSES_H_
#define OPS_GPU_KERNELS_PASSES_H_

#include "ops/gpu/kernels/vectors.h"

namespace convxla::gpu::kernels {

constexpr int kPassThreads = 256;

CONVXLA_DEVICE Index FirstElement() { return Index{Block(0)} * kPassThreads + Thread(); }
CONVXLA_DEVICE Index ElementStep() { return Index{Blocks(0)} * kPassThreads; }

template <class ElementArguments>
struct EachElement {
  using Arguments = ElementArguments;
  static CONVXLA_DEVICE void Run(const Arguments& a) {
    for (Index i = FirstElement(); i < a.count; i += ElementStep()) Element(a, i);
  }
};

// With a width, counts the elements that are filled with the value. Without, a checksum of bytes.
struct Scan {
  struct Arguments {
    Index count;
    const unsigned char* data;
    unsigned long long* total;
    int width, value;
  };
  static CONVXLA_DEVICE void Run(const Arguments& a) {
    unsigned long long sum = 0;
    for (Index i = FirstElement(); i < a.count; i += ElementStep()) {
      bool filled = true;
      for (int byte = 0; byte < a.width; ++byte) filled &= a.data[i * a.width + byte] == a.value;
      sum += a.width ? filled : (a.data[i] + 1ull) * ((i * 0x9e3779b97f4a7c15ull >> 7) | 1);
    }
    if (sum) AtomicAdd(a.total, sum);
  }
};

// Holds a stream up. A turn takes at least a cycle, so it ends even if the clock wraps or stands.
struct Delay {
  using Arguments = long long;
  static CONVXLA_DEVICE void Run(Arguments cycles) {
    const long long start = Cycles();
    for (long long turns = 0; turns < cycles && Cycles() - start < cycles; ++turns) continue;
  }
};

// A channels-last epilogue whose tensors all have one float type, four channels to a thread.
struct FastEpilogueArguments {
  EpilogueArguments epilogue;
  Divisor channels;
};
template <int kType>
struct FastEpilogue {
  using Arguments = FastEpilogueArguments;
  static CONVXLA_DEVICE void Run(const Arguments& a) {
    if (4 * FirstElement() >= a.epilogue.count) return;
    const int i = 4 * FirstElement();
    int pixel = i;
    const VectorEpilogue<kType, 4> epilogue(a.epilogue, a.channels.Split(pixel));
    epilogue.Finish(i, LoadVector<kType, 4>(a.epilogue.sums, i), epilogue.Side(i));
  }
};

// Transposes each of a row of matrices, a tile to a block.
struct TransposeArguments {
  const void* from;
  void* to;
  int rows, columns;
  Divisor row_tiles, column_tiles;
};
constexpr int kTransposeTile = 32;
template <class T>
struct Transpose {
  using Arguments = TransposeArguments;
  static CONVXLA_DEVICE void Run(const Arguments& a) {
    constexpr int kTile = kTransposeTile, kStep = kPassThreads / kTile;
    T* const tile = reinterpret_cast<T*>(Shared());
    int matrix = Block(0);
    const int column = a.column_tiles.Split(matrix) * kTile,
              row = a.row_tiles.Split(matrix) * kTile;
    const int start = matrix * a.rows * a.columns, x = Thread() % kTile;
    CONVXLA_UNROLL
    for (int i = 0; i < kTile; i += kStep) {
      const int y = i + Thread() / kTile;
      if (row + y < a.rows && column + x < a.columns)
        tile[y * (kTile + 1) + x] =
            static_cast<const T*>(a.from)[start + (row + y) * a.columns + column + x];
    }
    Barrier();
    CONVXLA_UNROLL
    for (int i = 0; i < kTile; i += kStep) {
      const int y = i + Thread() / kTile;
      if (column + y < a.columns && row + x < a.rows)
        static_cast<T*>(a.to)[start + (column + y) * a.rows + row + x] = tile[x * (kTile + 1) + y];
    }
  }
};

// Adds up float32 partial results, in a fixed order, and applies the epilogue. A team of
// 2^team_bits threads shares each vector.
struct SumArguments {
  EpilogueArguments epilogue;  // Its sums are the parts, one after the other.
  Divisor channels;
  int parts, team_bits;
};
template <int kType, int kLanes>
struct SumParts {
  using Arguments = SumArguments;
  static CONVXLA_DEVICE void Run(const Arguments& a) {
    const int team = 1 << a.team_bits, width = kPassThreads >> a.team_bits;
    const int member = Thread() / width, count = a.epilogue.count;
    const int i = (Block(0) * width + Thread() % width) * kLanes;
    Vector<kLanes> sum{};
    const auto add = [&](const Vector<kLanes>& term) {
      CONVXLA_UNROLL
      for (int l = 0; l < kLanes; ++l) sum.lanes[l] += term.lanes[l];
    };
    for (int first = member; i < count && first < a.parts; first += 4 * team) {
      Vector<kLanes> terms[4] = {};
      CONVXLA_UNROLL
      for (int j = 0; j < 4; ++j) {
        const int part = first + j * team;
        if (part < a.parts) terms[j] = LoadVector<kF32, kLanes>(a.epilogue.sums, part * count + i);
      }
      CONVXLA_UNROLL
      for (const auto& term : terms) add(term);
    }
    if (team > 1) {
      StoreVector<kF32>(Shared(), Thread() * kLanes, sum);
      Barrier();
    }
    if (member > 0 || i >= count) return;
    for (int other = 1; other < team; ++other)
      add(LoadVector<kF32, kLanes>(Shared(), (Thread() + other * width) * kLanes));
    int pixel = i;
    const VectorEpilogue<kType, kLanes> epilogue(a.epilogue, a.channels.Split(pixel));
    epilogue.Finish(i, sum, epilogue.Side(i));
  }
};

}  // namespace convxla::gpu::kernels

#endif  // OPS_GPU_KERNELS_PASSES_H_
