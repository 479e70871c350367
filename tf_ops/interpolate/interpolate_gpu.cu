#include "common/rows.cuh"
#include "interpolate/interpolate.h"

namespace pointmtl {
namespace {

constexpr int kThreads = 256, kRowsPerThread = 2;

// kFixedK is the number of neighbours where it is a constant, else 0.
template <typename T, int kPack, int kFixedK>
__global__ void __launch_bounds__(kThreads)
    BlendRows(const Interpolate op, const RowTiling tiling) {
  using Values = Pack<T, kPack>;
  const int64_t b = tiling.cloud(), width = tiling.num_packs;
  const int k = kFixedK ? kFixedK : op.k;
  const Values* cloud = static_cast<const Values*>(op.features) + b * op.num_points * width;
  Values* result = static_cast<Values*>(op.result) + b * op.num_queries * width;
  for (int32_t pack = tiling.first_pack(); pack < width; pack += tiling.pack_step()) {
    Values blended[kRowsPerThread];
#pragma unroll
    for (int i = 0; i < kRowsPerThread; ++i) {
      const int32_t row = min(tiling.first_row() + i * tiling.row_step(), tiling.num_rows - 1);
      const int64_t first_edge = (b * op.num_queries + row) * k;
      const float* squared_distances = op.squared_distances + first_edge;
      const float scale = WeightScale(squared_distances, k);
      float sums[kPack] = {};
      for (int j = 0; j < k; ++j) {
        const float weight = scale * InverseDistance(squared_distances[j]);
        const int32_t point = ClampIndex(op.indices[first_edge + j], op.num_points);
        const Values values = cloud[point * width + pack];
        for (int c = 0; c < kPack; ++c) sums[c] += weight * Widen(values.values[c]);
      }
      for (int c = 0; c < kPack; ++c) Narrow(sums[c], &blended[i].values[c]);
    }
#pragma unroll
    for (int i = 0; i < kRowsPerThread; ++i) {
      const int32_t row = tiling.first_row() + i * tiling.row_step();
      if (row < tiling.num_rows) result[row * width + pack] = blended[i];
    }
  }
}

}  // namespace

size_t Interpolate::GpuWorkspaceBytes(bool) const { return 0; }

void Interpolate::RunOnGpu(const Gpu& gpu) const {
  WithFloatType(type, [&](auto zero) {
    using T = decltype(zero);
    WithPackSize<16 / sizeof(T)>(channels, features, result, [&](auto pack) {
      constexpr int kPack = decltype(pack)::value;
      const RowTiling tiling(num_queries, channels / kPack, kThreads, kRowsPerThread);
      const auto kernel = k == 3 ? BlendRows<T, kPack, 3> : BlendRows<T, kPack, 0>;
      Launch(gpu, tiling.grid(batch), kernel, *this, tiling);
    });
  });
}

}  // namespace pointmtl
