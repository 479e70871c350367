// A block walks along a strip of 64 x 64 tiles of all the Gram matrices of one cloud, holding each
// tile in registers, 4 x 4 entries to a thread. Blocks write partial sums of their own, which a
// second kernel adds in a fixed order.
#include "common/channel_major.cuh"
#include "hsic/hsic.h"

namespace pointmtl {
namespace {

constexpr int kPatch = 4, kSide = 16, kTile = kPatch * kSide, kThreads = kSide * kSide;
constexpr int kWarps = kThreads / kWarpSize;
constexpr int kStageGroups = 3, kStageChannels = kStageGroups * kSide;
constexpr int kEnoughBlocks = 256;
constexpr int kFewBranches = 4;  // Kernels come in two sizes: for this many, and for kMaxBranches.

// Each row of tiles is cut into `num_strips` strips, a block to each. If those are too few to fill
// the card, several blocks can repeat a strip, each for a slice of the gradient's channels.
struct Strips {
  int32_t num_tiles, num_strips, num_slices;

  Strips(const Branches& branches, int64_t most_slices)
      : num_tiles(DivideUp(branches.num_points, kTile)),
        num_strips(
            std::min<int64_t>(num_tiles, DivideUp(kEnoughBlocks, branches.batch * num_tiles))),
        num_slices(
            std::min(most_slices, DivideUp(kEnoughBlocks / 2, branches.batch * per_cloud()))) {}

  POINTMTL_INLINE int32_t per_cloud() const { return num_tiles * num_strips; }
  Grid grid(int64_t batch) const { return {batch * per_cloud() * num_slices, kThreads}; }

  __device__ int32_t strip() const { return blockIdx.x % num_strips; }
  __device__ int32_t first_row() const { return blockIdx.x / num_strips % num_tiles * kTile; }
  __device__ int32_t slice() const { return blockIdx.x / per_cloud() % num_slices; }
  __device__ int64_t cloud() const { return blockIdx.x / per_cloud() / num_slices; }
};

// A thread's place among the tile's 16 x 16.
__device__ int Down() { return threadIdx.x / kSide; }
__device__ int Across() { return threadIdx.x % kSide; }
__device__ int PatchRow() { return Down() * kPatch; }
__device__ int PatchColumn() { return Across() * kPatch; }

__device__ __forceinline__ float SumAcross(float value) {
#pragma unroll
  for (int step = 1; step < kSide; step *= 2) value += __shfl_xor_sync(kAllLanes, value, step);
  return value;
}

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

// The branches as the tiles read them.
struct Points {
  ChannelMajor values;
  float* exponents;  // [B, J, values.stride]: -|x|^2 / (2 D), and zero past the last point.

  Points(const Branches& branches, Workspace& workspace)
      : values(branches.batch * branches.count, branches.num_points, branches.channels, workspace),
        exponents(workspace.Take<float>(values.num_clouds * values.stride)) {}
};

// One warp per point.
__global__ void FindExponents(const Branches branches, const Points points) {
  const int64_t slot = ThreadInGrid() / kWarpSize, point = slot % points.values.stride;
  const int64_t row = slot / points.values.stride * branches.num_points + point;
  float sum = 0.0f;
  for (int32_t d = Lane(); point < branches.num_points && d < branches.channels; d += kWarpSize) {
    const float value = branches.x[row * branches.channels + d];
    sum += value * value;
  }
  sum = WarpSum(sum);
  if (Lane() == 0) points.exponents[slot] = sum * branches.exponent_scale();
}

void Arrange(const Gpu& gpu, const Branches& branches, const Points& points) {
  points.values.Fill(gpu, branches.x, false);
  Launch(gpu, {points.values.num_clouds * points.values.stride / kWarps, kThreads}, FindExponents,
         branches, points);
}

// Up to kSize lines of a tile's width in shared memory. The padding spreads lines over the banks.
template <int kSize>
struct Lines {
  Pack<float, kPatch> fours[kSize][kSide + 1];
};

using Stage = Lines<kStageChannels>;

// Copies a tile's points from `first_point`, in as many channels from `first_channel` as fit.
__device__ __forceinline__ void Load(Stage& stage, const ChannelMajor& x, int64_t branch,
                                     int32_t first_channel, int32_t first_point) {
  const float* first = x.channel(branch, first_channel) + first_point + PatchColumn();
  Pack<float, kPatch> fours[kStageGroups] = {};
#pragma unroll
  for (int g = 0; g < kStageGroups; ++g) {
    const int line = g * kSide + Down();
    if (first_channel + line < x.channels) fours[g] = LoadFour(first + int64_t{line} * x.stride);
  }
#pragma unroll
  for (int g = 0; g < kStageGroups; ++g) {
    stage.fours[g * kSide + Down()][Across()] = fours[g];
  }
}

// This thread's part of one tile of every Gram matrix of cloud b. Spare patches are zero.
template <int kBranches>
__device__ __forceinline__ void ComputePatches(const Branches& branches, const Points& points,
                                               int64_t b, int32_t first_row, int32_t first_column,
                                               Stage (&stages)[2], Patch (&patches)[kBranches]) {
  const ChannelMajor& x = points.values;
  const float scale = -2 * branches.exponent_scale();
#pragma unroll
  for (int j = 0; j < kBranches; ++j) {
    Patch& patch = patches[j] = {};
    if (j >= branches.count) continue;
    const int64_t branch = b * branches.count + j;
#pragma unroll 1
    for (int32_t first = 0; first < x.channels; first += kStageChannels) {
      __syncthreads();
      Load(stages[0], x, branch, first, first_row);
      Load(stages[1], x, branch, first, first_column);
      __syncthreads();
#pragma unroll 4
      for (int d = 0; d < min(kStageChannels, x.channels - first); ++d) {
        const Pack<float, kPatch> down = stages[0].fours[d][Down()];
        const Pack<float, kPatch> across = stages[1].fours[d][Across()];
        ForEachEntry([&](int r, int c) { patch.at[r][c] += down.values[r] * across.values[c]; });
      }
    }
    const float* exponents = points.exponents + branch * x.stride;
    const Pack<float, kPatch> of_rows = LoadFour(exponents + first_row + PatchRow());
    const Pack<float, kPatch> of_columns = LoadFour(exponents + first_column + PatchColumn());
    ForEachEntry([&](int r, int c) {
      patch.at[r][c] = __expf(patch.at[r][c] * scale + of_rows.values[r] + of_columns.values[c]);
    });
  }
}

POINTMTL_INLINE constexpr int PairNumber(int i, int j) { return i * (i + 1) / 2 + j; }  // j <= i.
constexpr int kMaxPairs = PairNumber(kMaxBranches, 0);

struct ForwardBuffers {
  Strips strips;
  Points points;
  float* row_sums;  // [strip, B, J, n]
  float* products;  // [block, pair]

  ForwardBuffers(const Branches& branches, Workspace& workspace)
      : strips(branches, 1),
        points(branches, workspace),
        row_sums(workspace.Take<float>(strips.num_strips * points.values.num_clouds *
                                       branches.num_points)),
        products(workspace.Take<float>(branches.batch * strips.per_cloud() * kMaxPairs)) {}
};

template <int kBranches>
__global__ void __launch_bounds__(kThreads, kBranches == kFewBranches ? 2 : 1)
    SumStrips(const Branches branches, const ForwardBuffers buffers) {
  constexpr int kPairs = PairNumber(kBranches, 0);
  __shared__ Stage stages[2];
  const Strips& strips = buffers.strips;
  const int64_t b = strips.cloud();
  const int32_t n = branches.num_points, row = strips.first_row() + PatchRow();
  float row_sums[kBranches][kPatch] = {}, products[kPairs] = {};
  for (int32_t tile = strips.strip(); tile < strips.num_tiles; tile += strips.num_strips) {
    const int32_t column = tile * kTile + PatchColumn();
    Patch gram[kBranches];
    ComputePatches(branches, buffers.points, b, strips.first_row(), tile * kTile, stages, gram);
    ForEachEntry([&](int r, int c) {
      const bool inside = row + r < n && column + c < n;
#pragma unroll
      for (int i = 0; i < kBranches; ++i) {
        gram[i].at[r][c] = inside ? gram[i].at[r][c] - kTypicalEntry : 0.0f;
        row_sums[i][r] += gram[i].at[r][c];
#pragma unroll
        for (int j = 0; j <= i; ++j) {
          products[PairNumber(i, j)] += gram[i].at[r][c] * gram[j].at[r][c];
        }
      }
    });
  }

  float* own_sums = buffers.row_sums + (strips.strip() * branches.batch + b) * branches.count * n;
#pragma unroll
  for (int j = 0; j < kBranches; ++j) {
#pragma unroll
    for (int r = 0; r < kPatch; ++r) {
      const float sum = SumAcross(row_sums[j][r]);
      if (PatchColumn() == 0 && j < branches.count && row + r < n) {
        own_sums[int64_t{j} * n + row + r] = sum;
      }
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
__global__ void __launch_bounds__(kFinishThreads)
    Finish(const Hsic op, const ForwardBuffers buffers) {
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
    const double dot =
        WarpTotal(n, [&](int32_t a) { return double{means[i * n + a]} * means[j * n + a]; });
    if (Lane() == 0) {
      op.hsic[b * count * count + entry] = op.FromSums(product, dot, overall[i] * overall[j]);
    }
  }
  __syncthreads();
  for (int j = 0; j < count; ++j) {
    for (int32_t a = threadIdx.x; a < n; a += kFinishThreads) means[j * n + a] -= overall[j] / 2;
  }
}

struct BackwardBuffers {
  Strips strips;
  Points points;
  int64_t num_values;  // In the gradient.
  float* partial;      // [strip, B, J, n, D]

  BackwardBuffers(const Branches& branches, Workspace& workspace)
      : strips(branches, DivideUp(branches.channels, kStageChannels)),
        points(branches, workspace),
        num_values(points.values.num_clouds * branches.num_points * branches.channels),
        partial(workspace.Take<float>(strips.num_strips * num_values)) {}
};

using PullTile = Lines<kTile>;

// One branch's rows of x and of the partial gradient, from a tile's first row.
struct TileRows {
  const float* points;
  float* gradient;
  int32_t num_rows, channels;
  bool accumulates;
};

// Applies a tile of pulls to the first kGroups * 16 channels of `columns`, which start at
// `first_channel`. A thread takes four rows and every 16th channel; `totals` are the sums of those
// rows' pulls.
template <int kGroups>
__device__ __forceinline__ void Pull(const PullTile& pulls, const float (&totals)[kPatch],
                                     const Stage& columns, int32_t first_channel,
                                     const TileRows& tile) {
  const auto for_each_own = [&](auto visit) {
#pragma unroll
    for (int g = 0; g < kGroups; ++g) {
      const int32_t channel = first_channel + g * kSide + Across();
#pragma unroll
      for (int r = 0; r < kPatch; ++r) {
        if (channel < tile.channels && PatchRow() + r < tile.num_rows) {
          visit(g, r, (PatchRow() + r) * tile.channels + channel);
        }
      }
    }
  };
  float sums[kGroups][kPatch] = {};
  for_each_own([&](int g, int r, int32_t at) {
    sums[g][r] =
        (tile.accumulates ? tile.gradient[at] : 0.0f) - totals[r] * __ldg(tile.points + at);
  });
#pragma unroll 2
  for (int four = 0; four < kSide; ++four) {
    Pack<float, kPatch> values[kGroups];
#pragma unroll
    for (int g = 0; g < kGroups; ++g) values[g] = columns.fours[g * kSide + Across()][four];
#pragma unroll
    for (int r = 0; r < kPatch; ++r) {
      const Pack<float, kPatch> row = pulls.fours[PatchRow() + r][four];
#pragma unroll
      for (int g = 0; g < kGroups; ++g) {
        for (int c = 0; c < kPatch; ++c) sums[g][r] += row.values[c] * values[g].values[c];
      }
    }
  }
  for_each_own([&](int g, int r, int32_t at) { tile.gradient[at] = sums[g][r]; });
}

template <int kBranches>
__global__ void __launch_bounds__(kThreads, kBranches == kFewBranches ? 2 : 1)
    PullStrips(const HsicGradient op, const BackwardBuffers buffers) {
  __shared__ Stage stages[2];
  __shared__ PullTile pulls;
  __shared__ float mixing[kMaxBranches][kMaxBranches];
  // Per branch i, the offsets of the tile's rows and columns mixed by Mixing(i, j).
  __shared__ float shifts[kBranches][2][kTile];
  const Branches& branches = op.branches;
  const Strips& strips = buffers.strips;
  const int64_t b = strips.cloud();
  const int count = branches.count;
  const int32_t n = branches.num_points, channels = branches.channels;
  const int32_t first_row = strips.first_row(), first_channel = strips.slice() * kStageChannels;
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
    ComputePatches(branches, buffers.points, b, first_row, first_column, stages, gram);

#pragma unroll 1
    for (int i = 0; i < count; ++i) {
      __syncthreads();
      Load(stages[0], buffers.points.values, b * count + i, first_channel, first_column);
      Patch own;
#pragma unroll
      for (int j = 0; j < kBranches; ++j) {
        if (j == 0 || j == i) own = gram[j];
      }
      float totals[kPatch] = {};
#pragma unroll
      for (int r = 0; r < kPatch; ++r) {
        Pack<float, kPatch> four;
#pragma unroll
        for (int c = 0; c < kPatch; ++c) {
          float mixed = -shifts[i][0][PatchRow() + r] - shifts[i][1][PatchColumn() + c];
#pragma unroll
          for (int j = 0; j < kBranches; ++j) mixed += mixing[i][j] * gram[j].at[r][c];
          const bool inside = first_column + PatchColumn() + c < n;
          totals[r] += four.values[c] = inside ? mixed * own.at[r][c] : 0.0f;
        }
        pulls.fours[PatchRow() + r][Across()] = four;
        totals[r] = SumAcross(totals[r]);
      }

      const int64_t start = ((b * count + i) * n + first_row) * channels;
      const TileRows rows{branches.x + start,
                          buffers.partial + strips.strip() * buffers.num_values + start,
                          n - first_row, channels, tile != strips.strip()};
      // The two stages take turns, so that one is loaded while the other is read.
      const int32_t step = strips.num_slices * kStageChannels;
      for (int32_t first = first_channel, turn = 0; first < channels; first += step, turn ^= 1) {
        __syncthreads();
        if (first + step < channels) {
          Load(stages[turn ^ 1], buffers.points.values, b * count + i, first + step, first_column);
        }
        if (channels - first > 2 * kSide) {
          Pull<3>(pulls, totals, stages[turn], first, rows);
        } else if (channels - first > kSide) {
          Pull<2>(pulls, totals, stages[turn], first, rows);
        } else {
          Pull<1>(pulls, totals, stages[turn], first, rows);
        }
      }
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
  Arrange(gpu, branches, buffers.points);
  Launch(gpu, buffers.strips.grid(branches.batch),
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
  Arrange(gpu, branches, buffers.points);
  Launch(gpu, buffers.strips.grid(branches.batch),
         branches.count <= kFewBranches ? PullStrips<kFewBranches> : PullStrips<kMaxBranches>,
         *this, buffers);
  Launch(gpu, {DivideUp(buffers.num_values, kThreads), kThreads}, AddStrips, buffers, gradient);
}

}  // namespace pointmtl
