#pragma once

#include "common/device.h"

namespace pointmtl {

// Farthest point sampling. The first sample is point 0; each later one is the point farthest from
// all earlier samples, under the rule of common/distance.h. Once every remaining point coincides
// with a sample, they follow in index order, so no index repeats.
struct FarthestPointSample {
  int64_t batch, num_points, num_samples;  // 1 <= num_samples <= num_points.
  const float* points;                     // [B, N, 3]
  int32_t* samples;                        // [B, M]

  template <Isa>
  void RunOnCpu(const Threads& threads) const;
  size_t GpuWorkspaceBytes(bool deterministic) const;
  void RunOnGpu(const Gpu& gpu) const;
};

}  // namespace pointmtl
