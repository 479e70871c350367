#pragma once

#include "common/features.h"

namespace pointmtl {

// grouped[b, e] = features[b, indices[b, e]], with indices clamped into the cloud. An edge e is
// one of a cloud's M * K pairs of centre and neighbour. Rows are copied bit for bit.
struct Group {
  int64_t batch, num_points, num_edges, row_bytes;  // num_points >= 1; row_bytes is even.
  const void* features;                             // [B, N, C]
  const int32_t* indices;                           // [B, M * K]
  void* grouped;                                    // [B, M * K, C]

  template <Isa>
  void RunOnCpu(const Threads& threads) const;
  size_t GpuWorkspaceBytes(bool deterministic) const;
  void RunOnGpu(const Gpu& gpu) const;
};

}  // namespace pointmtl
