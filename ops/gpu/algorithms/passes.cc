#include "ops/gpu/algorithms/passes.h"

#include <algorithm>
#include <optional>

#include "ops/core/arithmetic.h"
#include "ops/gpu/algorithms/arguments.h"
#include "ops/gpu/kernels/passes.h"

namespace convxla::gpu {
namespace {

using kernels::kPassThreads;
using Order = std::array<int, 5>;

// Outermost first.
Order MemoryOrder(const TensorShape& shape) {
  Order order = {0, 1, 2, 3, 4};
  std::sort(order.begin(), order.end(), [&](int a, int b) {
    return std::pair(shape.strides[a], b) > std::pair(shape.strides[b], a);
  });
  return order;
}

struct Matrices {
  int64_t count = 1, rows = 1, columns = 1;
};

// The source as a row of matrices, if all that the copy does is to transpose each.
std::optional<Matrices> AsTransposition(const Copy& copy) {
  if (copy.from.sizes != copy.to.sizes || copy.from.type != copy.to.type || copy.offset != Dims{} ||
      copy.to.elements() >= kMostElements) {
    return std::nullopt;
  }
  // A dimension's stride stays if it counts matrices, shrinks along rows and grows along columns.
  Matrices matrices;
  for (int i = 0; i < 5; ++i) {
    const int64_t from = copy.from.strides[i], to = copy.to.strides[i];
    (from == to  ? matrices.count
     : from > to ? matrices.rows
                 : matrices.columns) *= copy.to.sizes[i];
  }
  for (int i = 0; i < 5; ++i) {
    const int64_t from = copy.from.strides[i], to = copy.to.strides[i];
    const bool fits = from == to  ? from >= matrices.rows * matrices.columns
                      : from > to ? from == to * matrices.columns && to < matrices.rows
                                  : to == from * matrices.rows && from < matrices.columns;
    if (copy.to.sizes[i] > 1 && !fits) return std::nullopt;
  }
  return matrices;
}

void LaunchTransposition(KernelQueue& queue, const Matrices& m, int64_t width, const void* from,
                         void* to) {
  constexpr int kTile = kernels::kTransposeTile;
  const int64_t row_tiles = CeilDiv(m.rows, kTile), column_tiles = CeilDiv(m.columns, kTile);
  const kernels::TransposeArguments arguments{from,
                                              to,
                                              static_cast<int>(m.rows),
                                              static_cast<int>(m.columns),
                                              MakeDivisor(row_tiles),
                                              MakeDivisor(column_tiles)};
  const char* const type = width == 1   ? "char"
                           : width == 2 ? "short"
                           : width == 4 ? "int"
                                        : "Index";
  queue.Launch({Concat("Transpose<", type, ">"),
                {m.count * row_tiles * column_tiles, 1, 1},
                kPassThreads,
                kTile * (kTile + 1) * width,
                &arguments});
}

}  // namespace

void LaunchOverElements(KernelQueue& queue, const char* kernel, int64_t count,
                        const void* arguments) {
  constexpr int64_t kMostBlocks = 8192;
  if (count == 0) return;
  queue.Launch({kernel,
                {std::min(CeilDiv(count, kPassThreads), kMostBlocks), 1, 1},
                kPassThreads,
                0,
                arguments});
}

void LaunchCopy(KernelQueue& queue, const Copy& copy, const void* from, void* to) {
  // With a short side, most of each tile would be empty.
  if (const auto m = AsTransposition(copy); m && std::min(m->rows, m->columns) >= 8)
    return LaunchTransposition(queue, *m, SizeOf(copy.to.type), from, to);
  const Order order = MemoryOrder(copy.to);
  kernels::CopyArguments arguments{copy.to.elements(), ToTensor(copy.from, from, order),
                                   ToTensor(copy.to, to, order)};
  for (int i = 0; i < 5; ++i) arguments.offset[i] = copy.offset[order[i]];
  LaunchOverElements(queue, "EachElement<CopyArguments>", arguments.count, &arguments);
}

void LaunchEpilogue(KernelQueue& queue, const Problem& problem, const void* sums, DType sums_type,
                    const Operands& operands) {
  kernels::EpilogueArguments general = ArgumentsOfResult(problem, operands);
  general.sums = sums;
  general.sums_type = static_cast<int>(sums_type);
  const bool fast = sums && sums_type == problem.type && !IsInteger(sums_type) &&
                    sums_type != DType::kF64 && general.channel_stride == 1 &&
                    general.channels % 4 == 0 && general.count < kMostElements &&
                    IsAligned(operands) && IsAligned({const_cast<void*>(sums)});
  if (!fast)
    return LaunchOverElements(queue, "EachElement<EpilogueArguments>", general.count, &general);
  const kernels::FastEpilogueArguments arguments{general, MakeDivisor(general.channels)};
  queue.Launch({Instance("FastEpilogue", sums_type),
                {CeilDiv(general.count, 4 * kPassThreads), 1, 1},
                kPassThreads,
                0,
                &arguments});
}

void LaunchSum(KernelQueue& queue, const Problem& problem, const void* parts, int64_t count,
               const Operands& operands) {
  kernels::SumArguments arguments{ArgumentsOfResult(problem, operands)};
  arguments.epilogue.sums = parts;
  arguments.channels = MakeDivisor(arguments.epilogue.channels);
  arguments.parts = count;
  const int lanes = arguments.epilogue.channels % 4 ? 1 : 4;
  const int64_t vectors = arguments.epilogue.count / lanes;
  // Teams grow while the GPU has threads to spare and each member has several parts.
  int& bits = arguments.team_bits;
  while (bits < 5 && 4 << bits < count && vectors << bits < 1 << 17) ++bits;
  queue.Launch({Instance("SumParts", problem.type, lanes),
                {CeilDiv(vectors, kPassThreads >> bits), 1, 1},
                kPassThreads,
                kPassThreads * lanes * 4,
                &arguments});
}

void LaunchScan(KernelQueue& queue, const void* data, int64_t count, int width, uint8_t value,
                void* total) {
  const kernels::Scan::Arguments arguments{count, static_cast<const unsigned char*>(data),
                                           static_cast<unsigned long long*>(total), width, value};
  LaunchOverElements(queue, "Scan", count, &arguments);
}

void LaunchDelay(KernelQueue& queue, long long cycles) {
  queue.Launch({"Delay", {1, 1, 1}, 1, 0, &cycles});
}

}  // namespace convxla::gpu
