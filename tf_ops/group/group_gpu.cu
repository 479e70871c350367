#include "common/rows.cuh"
#include "group/group.h"

namespace pointmtl {
namespace {

constexpr int kThreads = 256, kRowsPerThread = 4;

template <typename Word>
__global__ void __launch_bounds__(kThreads) CopyRows(const Group op, const RowTiling tiling) {
  const int64_t b = tiling.cloud(), width = tiling.num_packs;
  const Word* __restrict__ cloud =
      static_cast<const Word*>(op.features) + b * op.num_points * width;
  Word* __restrict__ grouped = static_cast<Word*>(op.grouped) + b * op.num_edges * width;
  // Past the end, the last edge is read again, so that all loads can be in flight together.
  int32_t edges[kRowsPerThread], points[kRowsPerThread];
#pragma unroll
  for (int i = 0; i < kRowsPerThread; ++i) {
    edges[i] = tiling.first_row() + i * tiling.row_step();
    const int32_t index = op.indices[b * op.num_edges + min(edges[i], tiling.num_rows - 1)];
    points[i] = ClampIndex(index, op.num_points);
  }
  for (int32_t pack = tiling.first_pack(); pack < width; pack += tiling.pack_step()) {
    Word words[kRowsPerThread];
#pragma unroll
    for (int i = 0; i < kRowsPerThread; ++i) words[i] = cloud[points[i] * width + pack];
#pragma unroll
    for (int i = 0; i < kRowsPerThread; ++i) {
      // Marked as streaming, so that the output does not evict the features from the cache.
      if (edges[i] < tiling.num_rows) __stcs(&grouped[edges[i] * width + pack], words[i]);
    }
  }
}

// Copies in units of Word if the rows and arrays allow it, and says whether it did.
template <typename Word>
bool TryCopy(const Group& op, const Gpu& gpu) {
  const uintptr_t addresses = BitCast<uintptr_t>(op.features) | BitCast<uintptr_t>(op.grouped);
  if ((addresses | op.row_bytes) % sizeof(Word) != 0) return false;
  const RowTiling tiling(op.num_edges, op.row_bytes / sizeof(Word), kThreads, kRowsPerThread);
  Launch(gpu, tiling.grid(op.batch), CopyRows<Word>, op, tiling);
  return true;
}

}  // namespace

size_t Group::GpuWorkspaceBytes(bool) const { return 0; }

void Group::RunOnGpu(const Gpu& gpu) const {
  TryCopy<uint4>(*this, gpu) || TryCopy<uint32_t>(*this, gpu) || TryCopy<uint16_t>(*this, gpu);
}

}  // namespace pointmtl
