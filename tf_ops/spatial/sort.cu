// A bitonic sort whose merges open by comparing mirrored positions. Every comparison then puts
// the lesser key first, so the positions past a row's end can be left out.
#include "spatial/sort.cuh"

namespace pointmtl {
namespace {

constexpr int kThreads = 1024;
constexpr uint32_t kTile = 2 * kThreads;

// Comparison `pair` of the step that works within runs of 2 * half keys.
__device__ __forceinline__ void Order(uint64_t* keys, uint32_t size, uint32_t pair, uint32_t half,
                                      bool mirrored) {
  const uint32_t low = 2 * pair - (pair & (half - 1));
  const uint32_t high = low ^ (mirrored ? 2 * half - 1 : half);
  if (high >= size) return;
  const uint64_t a = keys[low], b = keys[high];
  if (a > b) {
    keys[low] = b;
    keys[high] = a;
  }
}

// Sorts each tile; or, unless `from_scratch`, runs the steps of a wider merge that fit in a tile.
__global__ void __launch_bounds__(kThreads)
    SortTiles(uint64_t* keys, uint32_t size, uint32_t num_tiles, bool from_scratch) {
  __shared__ uint64_t tile[kTile];
  const uint32_t begin = blockIdx.x % num_tiles * kTile, count = min(kTile, size - begin);
  keys += int64_t{blockIdx.x / num_tiles} * size + begin;
  for (uint32_t i = threadIdx.x; i < count; i += kThreads) tile[i] = keys[i];
  __syncthreads();
  for (uint32_t run = from_scratch ? 2 : kTile; run <= kTile; run *= 2) {
    for (uint32_t half = run / 2; half > 0; half /= 2) {
      Order(tile, count, threadIdx.x, half, from_scratch && half == run / 2);
      __syncthreads();
    }
  }
  for (uint32_t i = threadIdx.x; i < count; i += kThreads) keys[i] = tile[i];
}

__global__ void __launch_bounds__(kThreads)
    MergeStep(uint64_t* keys, uint32_t size, uint32_t num_tiles, uint32_t half, bool mirrored) {
  Order(keys + int64_t{blockIdx.x / num_tiles} * size, size,
        blockIdx.x % num_tiles * kThreads + threadIdx.x, half, mirrored);
}

}  // namespace

void SortRows(const Gpu& gpu, uint64_t* keys, int64_t num_rows, int32_t size) {
  const uint32_t num_tiles = DivideUp(size, kTile);
  const Grid grid{num_rows * num_tiles, kThreads};
  Launch(gpu, grid, SortTiles, keys, size, num_tiles, true);
  for (int64_t sorted = kTile; sorted < size; sorted *= 2) {
    for (int64_t half = sorted; half >= kTile; half /= 2) {
      Launch(gpu, grid, MergeStep, keys, size, num_tiles, half, half == sorted);
    }
    Launch(gpu, grid, SortTiles, keys, size, num_tiles, false);
  }
}

}  // namespace pointmtl
