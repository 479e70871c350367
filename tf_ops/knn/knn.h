#pragma once

#include "common/device.h"

namespace pointmtl {

// Each query's exact k nearest points, nearest first, under the rule of common/distance.h. Up to
// three channels are searched through a spatial index, and more by measuring every pair. Memory
// is linear in the inputs and outputs.
struct Knn {
  int64_t batch, num_points, num_queries, channels, k;  // 1 <= k <= num_points; channels >= 1.
  const float* points;                                  // [B, N, C]
  const float* queries;                                 // [B, M, C]
  int32_t* indices;                                     // [B, M, K]
  float* squared_distances;                             // [B, M, K]

  bool is_spatial() const { return channels <= 3; }

  // If so, the queries can be taken in the index's order, which is kinder to caches.
  POINTMTL_INLINE bool queries_are_points() const {
    return queries == points && num_queries == num_points;
  }

  template <Isa>
  void RunOnCpu(const Threads& threads) const;
  size_t GpuWorkspaceBytes(bool deterministic) const;
  void RunOnGpu(const Gpu& gpu) const;
};

}  // namespace pointmtl
