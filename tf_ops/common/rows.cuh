// How the kernels that move feature rows share them among threads.
#pragma once

#include "common/gpu.cuh"

namespace pointmtl {

// A block takes consecutive rows of one cloud, and neighbouring threads take neighbouring packs
// of a row.
struct RowTiling {
  int32_t num_rows, num_packs;  // Per cloud, and per row.
  int threads, lane_bits;       // 2^lane_bits of the block's threads share a row.
  int32_t rows_per_block, blocks_per_cloud;

  RowTiling(int64_t num_rows, int64_t num_packs, int threads, int64_t rows_per_thread)
      : num_rows(num_rows), num_packs(num_packs), threads(threads), lane_bits(0) {
    while (1 << lane_bits < std::min<int64_t>(num_packs, threads)) ++lane_bits;
    rows_per_block = row_step() * rows_per_thread;
    blocks_per_cloud = DivideUp(num_rows, rows_per_block);
  }

  Grid grid(int64_t batch) const { return {batch * blocks_per_cloud, threads}; }

  POINTMTL_INLINE int row_step() const { return threads >> lane_bits; }
  __device__ int pack_step() const { return 1 << lane_bits; }
  __device__ int64_t cloud() const { return blockIdx.x / blocks_per_cloud; }
  __device__ int32_t block_begin() const { return blockIdx.x % blocks_per_cloud * rows_per_block; }
  __device__ int32_t block_end() const { return min(block_begin() + rows_per_block, num_rows); }
  __device__ int32_t first_row() const { return block_begin() + (threadIdx.x >> lane_bits); }
  __device__ int32_t first_pack() const { return threadIdx.x & (pack_step() - 1); }
};

// Calls `visit` with the pack size as a constant: kWide if the rows and arrays allow it, else 1.
template <int kWide, typename Visit>
void WithPackSize(int64_t row_size, const void* input, const void* output, Visit visit) {
  const uintptr_t addresses = BitCast<uintptr_t>(input) | BitCast<uintptr_t>(output);
  if (row_size % kWide == 0 && addresses % 16 == 0) {
    visit(std::integral_constant<int, kWide>{});
  } else {
    visit(std::integral_constant<int, 1>{});
  }
}

}  // namespace pointmtl
