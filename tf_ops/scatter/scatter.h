#pragma once

#include "common/features.h"

namespace pointmtl {

// The gradient of Group and of Interpolate:
//
//   sums[b, n] = the sum of weight(b, m, k) * rows[b, m] over all indices[b, m, k] == n
//
// Weights are Interpolate's. Without distances they are 1 and k must be 1, each edge of Group
// having a row of its own. Indices are clamped into the cloud. Sums are repeatable bit for bit on
// the CPU, and on a deterministic Gpu.
struct ScatterAdd {
  int64_t batch, num_points, num_rows, k, channels;  // num_rows may be 0.
  DType type;                                        // Of `rows`.
  const void* rows;                                  // [B, M, C]
  const int32_t* indices;                            // [B, M, K]
  const float* squared_distances;                    // [B, M, K], or null
  float* sums;                                       // [B, N, C]

  // The weight of an edge, which belongs to `row`. Both count from the start of the batch.
  POINTMTL_INLINE float Weight(int64_t row, int64_t edge) const {
    if (!squared_distances) return 1.0f;
    return WeightScale(squared_distances + row * k, k) * InverseDistance(squared_distances[edge]);
  }

  template <Isa>
  void RunOnCpu(const Threads& threads) const;
  size_t GpuWorkspaceBytes(bool deterministic) const;
  void RunOnGpu(const Gpu& gpu) const;
};

}  // namespace pointmtl
