// The best neighbours seen so far, sorted across the lanes of a warp. All lanes call together.
#pragma once

#include "common/distance.h"
#include "common/gpu.cuh"
#include "knn/knn.h"

namespace pointmtl {

constexpr int kMaxRanksPerPass = 2 * kWarpSize;

// One launch finds the neighbours of ranks `first` to `first + count`. A larger k takes several,
// each admitting only the keys after the last that was written.
struct Ranks {
  int32_t first, count;

  __device__ Key LowestAdmitted(const Knn& knn, int64_t query) const {
    if (first == 0) return 0;
    const int64_t last = query * knn.k + first - 1;
    return MakeKey(knn.squared_distances[last], knn.indices[last]) + 1;
  }
};

// Sorts runs of `run` lanes, each of which rises and then falls, or the reverse.
__device__ __forceinline__ Key MergeRuns(Key key, int run, bool descending) {
#pragma unroll
  for (int step = run / 2; step > 0; step /= 2) {
    const Key other = __shfl_xor_sync(kAllLanes, key, step);
    const bool keeps_greater = ((Lane() & step) != 0) != descending;
    key = (other < key) != keeps_greater ? other : key;
  }
  return key;
}

__device__ __forceinline__ Key SortDescending(Key key) {
#pragma unroll
  for (int run = 2; run <= kWarpSize; run *= 2) key = MergeRuns(key, run, (Lane() & run) == 0);
  return key;
}

// Holds 32 * kDepth keys, ascending; rank r is keys[r / 32] of lane r % 32.
template <int kDepth>
struct WarpList {
  static_assert(kDepth == 1 || kDepth == 2);
  Key keys[kDepth];

  __device__ void Clear() {
    for (Key& key : keys) key = kNoNeighbor;
  }

  __device__ Key At(int rank) const {
    return __shfl_sync(kAllLanes, rank < kWarpSize ? keys[0] : keys[kDepth - 1], rank % kWarpSize);
  }

  // Adds one key, which every lane passes.
  __device__ __forceinline__ void Insert(Key key) {
    Key carried = 0;
#pragma unroll
    for (Key& own : keys) {
      const Key rotated = __shfl_sync(kAllLanes, own, (Lane() + kWarpSize - 1) % kWarpSize);
      const Key before = Lane() == 0 ? carried : rotated;
      carried = rotated;
      own = key < own ? max(before, key) : own;
    }
  }

  // Adds a key from each lane. `is_empty` promises that the list is, which saves a step.
  __device__ __forceinline__ void Merge(Key key, bool is_empty) {
    key = SortDescending(key);
    if (is_empty) {
      keys[0] = __shfl_xor_sync(kAllLanes, key, kWarpSize - 1);
      return;
    }
    if constexpr (kDepth == 2) {
      key = MergeRuns(min(keys[1], key), kWarpSize, true);
      keys[1] = MergeRuns(max(keys[0], key), kWarpSize, false);
    }
    keys[0] = MergeRuns(min(keys[0], key), kWarpSize, false);
  }

  // `query` counts from the start of the batch.
  __device__ void Write(const Knn& knn, int64_t query, Ranks ranks) const {
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      const int rank = i * kWarpSize + Lane();
      if (rank >= ranks.count) return;
      knn.indices[query * knn.k + ranks.first + rank] = IndexOf(keys[i]);
      knn.squared_distances[query * knn.k + ranks.first + rank] = DistanceOf(keys[i]);
    }
  }
};

}  // namespace pointmtl
