#include "common/channel_major.cuh"
#include "common/distance.h"

namespace pointmtl {
namespace {

constexpr int kTile = kWarpSize, kWarps = 8;

__global__ void Transpose(ChannelMajor out, const float* __restrict__ rows, bool bounded) {
  __shared__ float tile[kTile][kTile + 1];
  const uint32_t point_tiles = out.stride / kTile, channel_tiles = DivideUp(out.channels, kTile);
  const int32_t first_channel = blockIdx.x % channel_tiles * kTile;
  const int32_t first_point = blockIdx.x / channel_tiles % point_tiles * kTile;
  const int64_t cloud = blockIdx.x / channel_tiles / point_tiles;
#pragma unroll
  for (int step = 0; step < kTile; step += kWarps) {
    const int32_t point = first_point + step + Warp(), c = first_channel + Lane();
    const bool inside = point < out.num_points && c < out.channels;
    const float value = inside ? rows[(cloud * out.num_points + point) * out.channels + c] : 0.0f;
    tile[step + Warp()][Lane()] = bounded ? Bounded(value) : value;
  }
  __syncthreads();
  for (int i = Warp(); i < min(kTile, out.channels - first_channel); i += kWarps) {
    const int64_t channel = cloud * out.channels + first_channel + i;
    out.values[channel * out.stride + first_point + Lane()] = tile[Lane()][i];
  }
}

}  // namespace

void ChannelMajor::Fill(const Gpu& gpu, const float* rows, bool bounded) const {
  const int64_t blocks = num_clouds * (stride / kTile) * DivideUp(channels, kTile);
  Launch(gpu, {blocks, kWarps * kWarpSize}, Transpose, *this, rows, bounded);
}

}  // namespace pointmtl
