// Clouds of many channels, transposed so that one access reads a channel of four points.
#pragma once

#include "common/gpu.cuh"

namespace pointmtl {

// [cloud, channel, point], with zeros from the last point to a multiple of `kPadding`.
struct ChannelMajor {
  static constexpr int kPadding = 128;

  int64_t num_clouds;
  int32_t num_points, channels, stride;
  float* values;

  ChannelMajor(int64_t num_clouds, int64_t num_points, int64_t channels, Workspace& workspace)
      : num_clouds(num_clouds),
        num_points(num_points),
        channels(channels),
        stride(RoundUp(num_points, kPadding)),
        values(workspace.Take<float>(num_clouds * channels * stride)) {}

  // Transposes `rows`, which is [cloud, point, channel]; if `bounded`, by the distance rule.
  void Fill(const Gpu& gpu, const float* rows, bool bounded) const;

  __device__ const float* channel(int64_t cloud, int32_t c) const {
    return values + (cloud * channels + c) * stride;
  }
};

__device__ __forceinline__ Pack<float, 4> LoadFour(const float* values) {
  const float4 four = __ldg(reinterpret_cast<const float4*>(values));
  return {four.x, four.y, four.z, four.w};
}

}  // namespace pointmtl
