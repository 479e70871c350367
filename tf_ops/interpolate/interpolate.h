#pragma once

#include "common/features.h"

namespace pointmtl {

// Each query's mean of its neighbours' features, weighted by InverseDistance and summed in
// float32. Indices are clamped into the cloud.
struct Interpolate {
  int64_t batch, num_points, num_queries, k, channels;  // num_points >= 1; k >= 1.
  DType type;                                           // Of `features` and `result`.
  const void* features;                                 // [B, N, C]
  const int32_t* indices;                               // [B, M, K]
  const float* squared_distances;                       // [B, M, K]
  void* result;                                         // [B, M, C]

  template <Isa>
  void RunOnCpu(const Threads& threads) const;
  size_t GpuWorkspaceBytes(bool deterministic) const;
  void RunOnGpu(const Gpu& gpu) const;
};

}  // namespace pointmtl
