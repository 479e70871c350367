// How the dense kernels walk over their rows.
#pragma once

#include "common/channels.h"
#include "common/matrix.h"
#include "dense/dense.h"

namespace pointmtl {
inline namespace POINTMTL_ISA {

// Rows at a time: few enough to stay in the second cache, and enough to pay for reading a kernel.
inline int64_t BlockRows(const DenseLayer& layer) {
  if (layer.inputs * layer.outputs > 1 << 16) return 192;
  return RoundUp(std::clamp<int64_t>(8192 / (layer.inputs + layer.outputs), 96, 384), 12);
}

// The fewest rows that are worth a thread, and a copy of the kernel's gradient. A large kernel on
// few rows is still halved, or one core would do it all.
inline int64_t PartRows(const DenseLayer& layer) {
  const int64_t weights = (layer.inputs + 8) * (layer.outputs + 8);
  const int64_t for_a_copy = Min(weights >> 7, layer.branches * layer.rows / 2);
  return std::clamp<int64_t>(Max((1 << 20) / weights, for_a_copy), 256, 4096);
}

// Calls visit(first, count, next_count) on the blocks from `begin` to `end`.
template <typename Visit>
void ForEachBlock(int64_t begin, int64_t end, int64_t block_rows, Visit visit) {
  block_rows = RoundUp(DivideUp(end - begin, DivideUp(end - begin, block_rows)), kTileRows);
  for (int64_t first = begin; first < end; first += block_rows) {
    const int64_t count = Min(block_rows, end - first);
    visit(first, count, Min(block_rows, end - first - count));
  }
}

}  // namespace POINTMTL_ISA
}  // namespace pointmtl
