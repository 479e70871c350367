#include "spatial/curve_tree.cuh"
#include "spatial/sort.cuh"

namespace pointmtl {
namespace {

constexpr int kThreads = 1024;

// One block builds the whole tree of a small cloud, by a counting sort into coarse cells.
constexpr int kSmallPointsPerThread = 8, kSmallCloud = kSmallPointsPerThread * kThreads;
constexpr int kCellBits = 13;

constexpr int kBoundsParts = kWarpSize;

// Maps the bits of floats to integers of the same order, and back.
__device__ int32_t FlipNegative(int32_t bits) { return bits ^ (bits >> 31 & INT32_MAX); }

template <bool kPortable>
__device__ Box WarpEnclose(const Box& box) {
  const auto least = [](float value) {
    return __int_as_float(FlipNegative(WarpMin<kPortable>(FlipNegative(__float_as_int(value)))));
  };
  return {{least(box.low.x), least(box.low.y), least(box.low.z), WarpMin<kPortable>(box.low.index)},
          {-least(-box.high.x), -least(-box.high.y), -least(-box.high.z), 0}};
}

template <bool kPortable>
__device__ Box BlockEnclose(Box box) {
  __shared__ Box of_warp[kThreads / kWarpSize];
  box = WarpEnclose<kPortable>(box);
  if (Lane() == 0) of_warp[Warp()] = box;
  __syncthreads();
  return WarpEnclose<kPortable>(of_warp[Lane()]);
}

// Clamped coordinates are left out of a cloud's bounds, or they would crowd the rest into a cell.
__device__ void IncludeIfOrdinary(Box& box, const Point& point) {
  const float reach = fmaxf(fmaxf(fabsf(point.x), fabsf(point.y)), fabsf(point.z));
  if (reach < kCoordinateLimit) box.Include({point, point});
}

// The first `num_bits` of a point's position along a Hilbert curve through the cube on `bounds`.
template <typename Code>
__device__ __forceinline__ Code CurvePosition(const Point& point, const Box& bounds, int num_bits) {
  const int depth = (num_bits + 2) / 3;
  const float side = fmaxf(fmaxf(bounds.high.x - bounds.low.x, bounds.high.y - bounds.low.y),
                           bounds.high.z - bounds.low.z);
  const float scale = __fdividef(1 << depth, side);
  const auto cell_of = [&](float offset) {
    return min(__float2uint_rz(offset * scale), (1u << depth) - 1);
  };
  uint32_t cell[3] = {cell_of(point.x - bounds.low.x), cell_of(point.y - bounds.low.y),
                      cell_of(point.z - bounds.low.z)};
  // Each bit picks a half, and reflects or turns the frame in which the finer bits are read.
  Code code = 0;
  uint32_t parity = 0;
  for (int level = depth - 1; level >= 0; --level) {
    const uint32_t finer = (1u << level) - 1;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      const uint32_t bit = cell[axis] >> level & 1;
      parity ^= bit;
      code = code << 1 | parity;
      const uint32_t exchanged = bit ? 0 : (cell[0] ^ cell[axis]) & finer;
      cell[axis] ^= exchanged;
      cell[0] ^= bit ? finer : exchanged;
    }
  }
  return code >> (3 * depth - num_bits);
}

// A warp computes box `node` of `level` from what lies below it.
template <bool kPortable>
__device__ __forceinline__ void EncloseNode(const CurveTree& tree, int64_t b, int level,
                                            int32_t node) {
  Box* boxes = tree.boxes + b * tree.boxes_per_cloud;
  const int32_t child = node * kWarpSize + Lane();
  Box box = Box::Empty();
  if (level == 0) {
    if (child < tree.num_points) {
      box.low = box.high = Fetch(&tree.points[b * tree.num_points + child]);
    }
  } else if (child < tree.level_size[level - 1]) {
    box = boxes[tree.level_start[level - 1] + child];
  }
  box = WarpEnclose<kPortable>(box);
  if (Lane() == 0) boxes[tree.level_start[level] + node] = box;
}

__device__ int32_t WarpPrefixSum(int32_t value) {
#pragma unroll
  for (int step = 1; step < kWarpSize; step *= 2) {
    const int32_t below = __shfl_up_sync(kAllLanes, value, step);
    if (Lane() >= step) value += below;
  }
  return value;
}

// Replaces each cell's count by the sum of the counts before it.
__device__ void CountsToStarts(int32_t* cells) {
  constexpr int kPerThread = (1 << kCellBits) / kThreads;
  __shared__ int32_t of_warp[kThreads / kWarpSize];
  auto& stored = reinterpret_cast<Pack<int32_t, kPerThread>*>(cells)[threadIdx.x];
  Pack<int32_t, kPerThread> own = stored;
  int32_t total = 0;
  for (const int32_t count : own.values) total += count;
  const int32_t through = WarpPrefixSum(total);
  if (Lane() == kWarpSize - 1) of_warp[Warp()] = through;
  __syncthreads();
  int32_t start = through - total + WarpSum(Lane() < Warp() ? of_warp[Lane()] : 0);
  for (int32_t& value : own.values) {
    const int32_t count = value;
    value = start;
    start += count;
  }
  stored = own;
}

template <bool kPortable>
__global__ void __launch_bounds__(kThreads)
    BuildSmall(const CurveTree tree, const float* __restrict__ clouds, int channels) {
  __shared__ __align__(32) int32_t cells[1 << kCellBits];
  const int64_t b = blockIdx.x;
  const float* cloud = clouds + b * tree.num_points * channels;
  for (int i = threadIdx.x; i < 1 << kCellBits; i += kThreads) cells[i] = 0;

  Point points[kSmallPointsPerThread];
  const auto for_each_own = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < kSmallPointsPerThread; ++i) {
      if (i * kThreads + threadIdx.x < tree.num_points) visit(i, i * kThreads + threadIdx.x);
    }
  };
  for_each_own([&](int i, int32_t index) { points[i] = LoadPoint(cloud, index, channels); });
  Box bounds = Box::Empty();
  for_each_own([&](int i, int32_t) { IncludeIfOrdinary(bounds, points[i]); });
  bounds = BlockEnclose<kPortable>(bounds);

  uint32_t places[kSmallPointsPerThread];  // The rank within the cell, then the cell.
  for_each_own([&](int i, int32_t) {
    const uint32_t cell = CurvePosition<uint32_t>(points[i], bounds, kCellBits);
    places[i] = atomicAdd(&cells[cell], 1) << kCellBits | cell;
  });
  __syncthreads();
  CountsToStarts(cells);
  __syncthreads();
  for_each_own([&](int i, int32_t) {
    const int32_t position = cells[places[i] % (1 << kCellBits)] + (places[i] >> kCellBits);
    tree.points[b * tree.num_points + position] = points[i];
  });
#pragma unroll
  for (int level = 0; level < 2; ++level) {
    if (level == tree.num_levels) break;
    __syncthreads();
    for (int32_t node = Warp(); node < tree.level_size[level]; node += kThreads / kWarpSize) {
      EncloseNode<kPortable>(tree, b, level, node);
    }
  }
}

// The remaining kernels build the trees of large clouds. None of them needs the newer reductions.
__global__ void __launch_bounds__(kThreads)
    FindBounds(const CurveTree tree, const float* __restrict__ clouds, int channels) {
  const float* cloud = clouds + int64_t{blockIdx.x / kBoundsParts} * tree.num_points * channels;
  Box box = Box::Empty();
  for (int32_t i = blockIdx.x % kBoundsParts * kThreads + threadIdx.x; i < tree.num_points;
       i += kBoundsParts * kThreads) {
    IncludeIfOrdinary(box, LoadPoint(cloud, i, channels));
  }
  box = BlockEnclose<true>(box);
  if (threadIdx.x == 0) tree.bounds[blockIdx.x] = box;
}

__device__ int IndexBits(int32_t num_points) { return 32 - __clz(num_points - 1); }

// A key is the position on the curve, then the index.
__global__ void __launch_bounds__(kThreads)
    MakeKeys(const CurveTree tree, const float* __restrict__ clouds, int channels) {
  const uint32_t blocks_per_cloud = DivideUp(tree.num_points, kThreads);
  const int64_t b = blockIdx.x / blocks_per_cloud;
  const int32_t i = blockIdx.x % blocks_per_cloud * kThreads + threadIdx.x;
  const Box bounds = WarpEnclose<true>(tree.bounds[b * kBoundsParts + Lane()]);
  if (i >= tree.num_points) return;
  const Point point = LoadPoint(clouds + b * tree.num_points * channels, i, channels);
  const int index_bits = IndexBits(tree.num_points);
  tree.keys[b * tree.num_points + i] =
      CurvePosition<uint64_t>(point, bounds, 64 - index_bits) << index_bits | i;
}

__global__ void GatherPoints(const CurveTree tree, const float* __restrict__ clouds, int channels) {
  const int64_t i = ThreadInGrid(), b = i / tree.num_points;
  if (b >= tree.batch) return;
  const int32_t index = tree.keys[i] & ((1u << IndexBits(tree.num_points)) - 1);
  tree.points[i] = LoadPoint(clouds + b * tree.num_points * channels, index, channels);
}

__global__ void EncloseLevel(const CurveTree tree, int level) {
  const int64_t node = ThreadInGrid() / kWarpSize, b = node / tree.level_size[level];
  if (b < tree.batch) EncloseNode<true>(tree, b, level, node % tree.level_size[level]);
}

}  // namespace

CurveTree::CurveTree(int64_t batch, int64_t num_points, Workspace& workspace)
    : batch(batch), num_points(num_points), num_levels(0), boxes_per_cloud(0) {
  int64_t size = num_points;
  for (int level = 0; level < kMaxLevels; ++level) {
    if (level == 0 || size > kWarpSize) num_levels = level + 1;
    level_size[level] = size = DivideUp(size, kWarpSize);
    level_start[level] = boxes_per_cloud;
    boxes_per_cloud += size;
  }
  const int64_t num_large = num_points > kSmallCloud ? batch : 0;
  points = workspace.Take<Point>(batch * num_points);
  boxes = workspace.Take<Box>(batch * boxes_per_cloud);
  keys = workspace.Take<uint64_t>(num_large * num_points);
  bounds = workspace.Take<Box>(num_large * kBoundsParts);
}

void CurveTree::Build(const Gpu& gpu, const float* clouds, int channels) const {
  if (num_points <= kSmallCloud) {
    const auto kernel = gpu.portable ? BuildSmall<true> : BuildSmall<false>;
    return Launch(gpu, {batch, kThreads}, kernel, *this, clouds, channels);
  }
  const Grid per_point{batch * DivideUp(num_points, kThreads), kThreads};
  Launch(gpu, {batch * kBoundsParts, kThreads}, FindBounds, *this, clouds, channels);
  Launch(gpu, per_point, MakeKeys, *this, clouds, channels);
  SortRows(gpu, keys, batch, num_points);
  Launch(gpu, per_point, GatherPoints, *this, clouds, channels);
  for (int level = 0; level < num_levels; ++level) {
    constexpr int kWarps = 8;
    const Grid per_node{DivideUp(batch * level_size[level], kWarps), kWarps * kWarpSize};
    Launch(gpu, per_node, EncloseLevel, *this, level);
  }
}

}  // namespace pointmtl
