// A block walks along a strip of 64 x 64 tiles of all the Gram matrices of one cloud, holding each
// tile in registers, 4 x 4 entries to a thread. Blocks write partial sums of their own, which a
// second kernel adds in a fixed order.
#include "common/channel_major.cuh"
#include "hsic/hsic.h"

namespace pointmtl {
namespace {

constexpr int kPatch = 4, kSide = 16, kTile = kPatch * kSide, kThreads = kSide * kSide;
constexpr int kWarps = kThreads / kWarpSize;
constexpr int kEnoughBlocks = 256;
constexpr int kFewBranches = 4;  // Kernels come in two sizes: for this many, and for kMaxBranches.

// Each row of tiles is cut into `num_strips` strips.
struct Strips {
  int32_t num_tiles, num_strips;

  explicit Strips(const Branches& branches) : num_tiles(DivideUp(branches.num_points, kTile)) {
    num_strips = std::min<int64_t>(num_tiles, DivideUp(kEnoughBlocks, branches.batch * num_tiles));
  }

  POINTMTL_INLINE int32_t per_cloud() const { return num_tiles * num_strips; }
  __device__ int64_t cloud() const { return blockIdx.x / per_cloud(); }
  __device__ int32_t strip() const { return blockIdx.x % num_strips; }
  __device__ int32_t first_row() const { return blockIdx.x / num_strips % num_tiles * kTile; }
};

__device__ int PatchRow() { return threadIdx.x / kSide * kPatch; }
__device__ int PatchColumn() { return threadIdx.x % kSide * kPatch; }

struct Patch {
  float at[kPatch][kPatch];
};

template <typename Visit>
__device__ __forceinline__ void ForEachEntry(Visit visit) {
#pragma unroll
  for (int r = 0; r < kPatch; ++r) {
#pragma unroll
    for (int c = 0; c < kPatch; ++c) visit(r, c);
  }
}

// The entries from (row, column) on of every Gram matrix of cloud b. Spare patches are zero.
template <int kBranches>
__device__ __forceinline__ void ComputePatches(const Branches& branches, const ChannelMajor& x,
                                               int64_t b, int32_t row, int32_t column,
                                               Patch (&patches)[kBranches]) {
  const float scale = branches.exponent_scale();
#pragma unroll
  for (int j = 0; j < kBranches; ++j) {
    Patch& patch = patches[j];
    patch = {};
    if (j >= branches.count) continue;
    const float* channel = x.channel(b * branches.count + j, 0);
#pragma unroll 4
    for (int32_t d = 0; d < x.channels; ++d, channel += x.stride) {
      const Pack<float, 4> down = LoadFour(channel + row), across = LoadFour(channel + column);
      ForEachEntry([&](int r, int c) {
        const float difference = down.values[r] - across.values[c];
        patch.at[r][c] += difference * difference;
      });
    }
    ForEachEntry([&](int r, int c) { patch.at[r][c] = __expf(patch.at[r][c] * scale); });
  }
}

POINTMTL_INLINE constexpr int PairNumber(int i, int j) { return i * (i + 1) / 2 + j; }  // j <= i.
constexpr int kMaxPairs = PairNumber(kMaxBranches, 0);

struct ForwardBuffers {
  Strips strips;
  ChannelMajor x;
  float* row_sums;  // [strip, B, J, n]
  float* products;  // [block, pair]

  ForwardBuffers(const Branches& branches, Workspace& workspace)
      : strips(branches),
        x(branches.batch * branches.count, branches.num_points, branches.channels, workspace),
        row_sums(workspace.Take<float>(strips.num_strips * x.num_clouds * x.num_points)),
        products(workspace.Take<float>(branches.batch * strips.per_cloud() * kMaxPairs)) {}
};

template <int kBranches>
__global__ void __launch_bounds__(kThreads, kBranches == kFewBranches ? 2 : 1)
    SumStrips(const Branches branches, const ForwardBuffers buffers) {
  constexpr int kPairs = PairNumber(kBranches, 0);
  const Strips& strips = buffers.strips;
  const int64_t b = strips.cloud();
  const int32_t n = branches.num_points, row = strips.first_row() + PatchRow();
  float row_sums[kBranches][kPatch] = {}, products[kPairs] = {};
  for (int32_t tile = strips.strip(); tile < strips.num_tiles; tile += strips.num_strips) {
    const int32_t column = tile * kTile + PatchColumn();
    Patch gram[kBranches];
    ComputePatches(branches, buffers.x, b, row, column, gram);
    ForEachEntry([&](int r, int c) {
      const bool inside = row + r < n && column + c < n;
#pragma unroll
      for (int i = 0; i < kBranches; ++i) {
        gram[i].at[r][c] = inside ? gram[i].at[r][c] - kTypicalEntry : 0.0f;
        row_sums[i][r] += gram[i].at[r][c];
#pragma unroll
        for (int j = 0; j <= i; ++j) products[PairNumber(i, j)] += gram[i].at[r][c] * gram[j].at[r][c];
      }
    });
  }

  float* own_sums = buffers.row_sums + (strips.strip() * branches.batch + b) * branches.count * n;
#pragma unroll
  for (int j = 0; j < kBranches; ++j) {
#pragma unroll
    for (int r = 0; r < kPatch; ++r) {
      const float sum = WarpSum(row_sums[j][r], kSide);
      if (PatchColumn() == 0 && j < branches.count && row + r < n) own_sums[int64_t{j} * n + row + r] = sum;
    }
  }
  __shared__ float of_warp[kWarps][kPairs];
#pragma unroll
  for (int pair = 0; pair < kPairs; ++pair) {
    const float sum = WarpSum(products[pair]);
    if (Lane() == 0) of_warp[Warp()][pair] = sum;
  }
  __syncthreads();
  if (threadIdx.x >= kPairs) return;
  float sum = 0.0f;
  for (int warp = 0; warp < kWarps; ++warp) sum += of_warp[warp][threadIdx.x];
  buffers.products[int64_t{blockIdx.x} * kMaxPairs + threadIdx.x] = sum;
}

template <typename Term>
__device__ double WarpTotal(int32_t count, Term term) {
  double total = 0;
#pragma unroll 4
  for (int32_t i = Lane(); i < count; i += kWarpSize) total += term(i);
  return WarpSum(total);
}

constexpr int kFinishThreads = 1024;

// One block per cloud.
__global__ void __launch_bounds__(kFinishThreads) Finish(const Hsic op, const ForwardBuffers buffers) {
  __shared__ double overall[kMaxBranches];
  const int64_t b = blockIdx.x, n = op.branches.num_points;
  const int count = op.branches.count;
  float* means = op.offsets + b * count * n;
  for (int64_t i = threadIdx.x; i < count * n; i += kFinishThreads) {
    float sum = 0.0f;
    for (int strip = 0; strip < buffers.strips.num_strips; ++strip) {
      sum += buffers.row_sums[(strip * op.branches.batch + b) * count * n + i];
    }
    means[i] = sum / n;
  }
  __syncthreads();
  if (Warp() < count) {
    const double total = WarpTotal(n, [&](int32_t a) { return means[Warp() * n + a]; });
    if (Lane() == 0) overall[Warp()] = total / n;
  }
  __syncthreads();
  for (int entry = Warp(); entry < count * count; entry += kFinishThreads / kWarpSize) {
    const int i = max(entry / count, entry % count), j = min(entry / count, entry % count);
    const int32_t num_blocks = buffers.strips.per_cloud();
    const double product = WarpTotal(num_blocks, [&](int32_t block) {
      return buffers.products[(b * num_blocks + block) * kMaxPairs + PairNumber(i, j)];
    });
    const double dot = WarpTotal(n, [&](int32_t a) { return double{means[i * n + a]} * means[j * n + a]; });
    if (Lane() == 0) op.hsic[b * count * count + entry] = op.FromSums(product, dot, overall[i] * overall[j]);
  }
  __syncthreads();
  for (int j = 0; j < count; ++j) {
    for (int32_t a = threadIdx.x; a < n; a += kFinishThreads) means[j * n + a] -= overall[j] / 2;
  }
}

struct BackwardBuffers {
  Strips strips;
  ChannelMajor x;
  int64_t num_values;  // In the gradient.
  float* partial;      // [strip, B, J, n, D]

  BackwardBuffers(const Branches& branches, Workspace& workspace)
      : strips(branches),
        x(branches.batch * branches.count, branches.num_points, branches.channels, workspace),
        num_values(x.num_clouds * x.num_points * x.channels),
        partial(workspace.Take<float>(strips.num_strips * num_values)) {}
};

// A tile of pulls, as [column][row]. The padding spreads the threads that fill it over the banks.
using PullTile = float[kTile][kTile + kPatch];

// One branch's rows of x and of the partial gradient, from a tile's first row or column.
struct TileRows {
  const float *row_points, *column_points;
  float* gradient;
  int32_t num_rows, num_columns, channels;
  bool accumulates;
};

// Applies a tile of pulls to kGroups * 16 channels from `first_channel`. A thread takes four rows
// and every 16th channel; `totals` are the sums of those rows' pulls.
template <int kGroups>
__device__ __forceinline__ void Pull(const PullTile& pulls, const float (&totals)[kPatch],
                                     const TileRows& tile, int32_t first_channel) {
  const int32_t channel = first_channel + threadIdx.x % kSide;
  // Only the last group can run past the channels; it then reads the last one, and writes nothing.
  const int32_t last_offset = min((kGroups - 1) * kSide, tile.channels - 1 - channel);
  const float* point = tile.column_points + channel;
  float sums[kGroups][kPatch] = {};
#pragma unroll 8
  for (int column = 0; column < tile.num_columns; ++column, point += tile.channels) {
    const auto four = *reinterpret_cast<const Pack<float, kPatch>*>(&pulls[column][PatchRow()]);
#pragma unroll
    for (int g = 0; g < kGroups; ++g) {
      const float value = __ldg(point + (g == kGroups - 1 ? last_offset : g * kSide));
      for (int r = 0; r < kPatch; ++r) sums[g][r] += four.values[r] * value;
    }
  }
  const auto for_each_own = [&](auto visit) {
#pragma unroll
    for (int g = 0; g < kGroups; ++g) {
#pragma unroll
      for (int r = 0; r < kPatch; ++r) {
        if (channel + g * kSide < tile.channels && PatchRow() + r < tile.num_rows) {
          visit(sums[g][r], totals[r], (PatchRow() + r) * tile.channels + channel + g * kSide);
        }
      }
    }
  };
  for_each_own([&](float& sum, float total, int32_t at) {
    sum += (tile.accumulates ? tile.gradient[at] : 0.0f) - total * __ldg(tile.row_points + at);
  });
  for_each_own([&](float sum, float, int32_t at) { tile.gradient[at] = sum; });
}

template <int kBranches>
__global__ void __launch_bounds__(kThreads, kBranches == kFewBranches ? 2 : 1)
    PullStrips(const HsicGradient op, const BackwardBuffers buffers) {
  __shared__ __align__(16) PullTile pulls;
  __shared__ float mixing[kMaxBranches][kMaxBranches];
  // Per branch i, the offsets of the tile's rows and columns mixed by Mixing(i, j).
  __shared__ float shifts[kBranches][2][kTile];
  const Branches& branches = op.branches;
  const Strips& strips = buffers.strips;
  const int64_t b = strips.cloud();
  const int count = branches.count;
  const int32_t n = branches.num_points, channels = branches.channels;
  const int32_t first_row = strips.first_row();
  if (threadIdx.x < kMaxBranches * kMaxBranches) {
    const int i = threadIdx.x / kMaxBranches, j = threadIdx.x % kMaxBranches;
    mixing[i][j] = i < count && j < count ? op.Mixing(b, i, j) : 0.0f;
  }
  __syncthreads();

  for (int32_t tile = strips.strip(); tile < strips.num_tiles; tile += strips.num_strips) {
    const int32_t first_column = tile * kTile;
    for (int at = threadIdx.x; at < count * 2 * kTile; at += kThreads) {
      const int i = at / (2 * kTile), side = at / kTile % 2;
      const int32_t point = min((side ? first_column : first_row) + at % kTile, n - 1);
      float shift = 0.0f;
      for (int j = 0; j < count; ++j) {
        shift += mixing[i][j] * (op.offsets[(b * count + j) * n + point] + kTypicalEntry / 2);
      }
      shifts[i][side][at % kTile] = shift;
    }
    Patch gram[kBranches];
    ComputePatches(branches, buffers.x, b, first_row + PatchRow(), first_column + PatchColumn(), gram);

#pragma unroll 1
    for (int i = 0; i < count; ++i) {
      __syncthreads();
      Patch own;
#pragma unroll
      for (int j = 0; j < kBranches; ++j) {
        if (j == 0 || j == i) own = gram[j];
      }
      float totals[kPatch] = {};
#pragma unroll
      for (int c = 0; c < kPatch; ++c) {
        const bool inside = first_column + PatchColumn() + c < n;
        Pack<float, kPatch> four;
#pragma unroll
        for (int r = 0; r < kPatch; ++r) {
          float mixed = -shifts[i][0][PatchRow() + r] - shifts[i][1][PatchColumn() + c];
#pragma unroll
          for (int j = 0; j < kBranches; ++j) mixed += mixing[i][j] * gram[j].at[r][c];
          totals[r] += four.values[r] = inside ? mixed * own.at[r][c] : 0.0f;
        }
        *reinterpret_cast<Pack<float, kPatch>*>(&pulls[PatchColumn() + c][PatchRow()]) = four;
      }
      for (float& total : totals) total = WarpSum(total, kSide);
      __syncthreads();

      const int64_t branch = (b * count + i) * n * channels;
      const int64_t rows = branch + int64_t{first_row} * channels;
      const TileRows tile_rows{branches.x + rows,
                               branches.x + branch + int64_t{first_column} * channels,
                               buffers.partial + strips.strip() * buffers.num_values + rows,
                               n - first_row,
                               min(kTile, n - first_column),
                               channels,
                               tile != strips.strip()};
      int32_t done = 0;
      for (; channels - done > 2 * kSide; done += 3 * kSide) Pull<3>(pulls, totals, tile_rows, done);
      for (; done < channels; done += kSide) Pull<1>(pulls, totals, tile_rows, done);
    }
  }
}

__global__ void AddStrips(const BackwardBuffers buffers, float* gradient) {
  const int64_t i = ThreadInGrid();
  if (i >= buffers.num_values) return;
  float sum = 0.0f;
  for (int strip = 0; strip < buffers.strips.num_strips; ++strip) {
    sum += buffers.partial[strip * buffers.num_values + i];
  }
  gradient[i] = sum;
}

}  // namespace

size_t Hsic::GpuWorkspaceBytes(bool) const {
  Workspace workspace;
  ForwardBuffers(branches, workspace);
  return workspace.bytes();
}

void Hsic::RunOnGpu(const Gpu& gpu) const {
  Workspace workspace(gpu.workspace);
  const ForwardBuffers buffers(branches, workspace);
  buffers.x.Fill(gpu, branches.x, false);
  Launch(gpu, {branches.batch * buffers.strips.per_cloud(), kThreads},
         branches.count <= kFewBranches ? SumStrips<kFewBranches> : SumStrips<kMaxBranches>,
         branches, buffers);
  Launch(gpu, {branches.batch, kFinishThreads}, Finish, *this, buffers);
}

size_t HsicGradient::GpuWorkspaceBytes(bool) const {
  Workspace workspace;
  BackwardBuffers(branches, workspace);
  return workspace.bytes();
}

void HsicGradient::RunOnGpu(const Gpu& gpu) const {
  Workspace workspace(gpu.workspace);
  const BackwardBuffers buffers(branches, workspace);
  buffers.x.Fill(gpu, branches.x, false);
  Launch(gpu, {branches.batch * buffers.strips.per_cloud(), kThreads},
         branches.count <= kFewBranches ? PullStrips<kFewBranches> : PullStrips<kMaxBranches>,
         *this, buffers);
  Launch(gpu, {DivideUp(buffers.num_values, kThreads), kThreads}, AddStrips, buffers, gradient);
}

}  // namespace pointmtl
