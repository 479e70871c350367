// One block samples one cloud, with one barrier a round. Squared distances are compared as the
// integers that their bits spell.
#include "fps/fps.h"
#include "spatial/curve_tree.cuh"

namespace pointmtl {
namespace {

constexpr int kRegisterCloud = 8192;  // The most points that a block holds in registers.
constexpr int kBuckets = 512;

// Fills the remaining samples with the lowest indices not yet picked. `picked` is [M] of scratch.
__device__ __noinline__ void AppendUnpicked(int32_t* samples, int32_t num_picked,
                                            int32_t num_samples, uint8_t* picked) {
  for (int32_t i = threadIdx.x; i < num_samples; i += blockDim.x) picked[i] = false;
  __syncthreads();
  for (int32_t i = threadIdx.x; i < num_picked; i += blockDim.x) {
    if (samples[i] < num_samples) picked[samples[i]] = true;
  }
  __syncthreads();
  if (Warp() > 0) return;
  for (int32_t index = Lane(); num_picked < num_samples; index += kWarpSize) {
    const bool unpicked = index < num_samples && !picked[index];
    const uint32_t lanes = __ballot_sync(kAllLanes, unpicked);
    const int32_t position = num_picked + __popc(lanes & LanesBelow());
    if (unpicked && position < num_samples) samples[position] = index;
    num_picked += __popc(lanes);
  }
}

// Each thread keeps kPerThread consecutive points in registers and tracks only their largest
// distance. The best thread of each warp publishes all of its distances, and every warp then finds
// the winner among those few, which is cheaper than carrying an index through the main loop.
template <int kThreads, int kPerThread, bool kPortable>
__global__ void __launch_bounds__(kThreads, 1)
    SampleInRegisters(const FarthestPointSample op, uint8_t* scratch) {
  constexpr int kWarps = kThreads / kWarpSize, kPublished = kWarps * kPerThread;
  constexpr int kPerLane = DivideUp(kPublished, kWarpSize);
  // Rounds alternate between two copies, so that a fast warp cannot overwrite what is being read.
  __shared__ __align__(128) int32_t published[2][kPublished];
  __shared__ int32_t publisher[2][kWarps];

  const float* __restrict__ cloud = op.points + blockIdx.x * op.num_points * 3;
  int32_t* samples = op.samples + blockIdx.x * op.num_samples;
  const int32_t first = threadIdx.x * kPerThread, num_samples = op.num_samples;
  Point points[kPerThread];
  Pack<int32_t, kPerThread> nearest;
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    // Spare slots repeat point 0, so their distance is zero from the first round on.
    points[i] = LoadPoint(cloud, first + i < op.num_points ? first + i : 0);
    nearest.values[i] = INT32_MAX;
  }
  const int slot = Lane() * kPerLane % kPublished;

  int32_t index = 0, count = 0;
  while (true) {
    const Point sample = LoadPoint(cloud, index);
    if (threadIdx.x == 0) samples[count] = index;
    if (++count == num_samples) return;
    int32_t most = 0;
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      nearest.values[i] = min(nearest.values[i], __float_as_int(SquaredDistance(points[i], sample)));
      most = max(most, nearest.values[i]);
    }
    const int side = count & 1;
    const bool is_best = most == WarpMax<kPortable>(most);
    if ((__ballot_sync(kAllLanes, is_best) & LanesBelow()) == 0 && is_best) {
      reinterpret_cast<Pack<int32_t, kPerThread>*>(published[side])[Warp()] = nearest;
      publisher[side][Warp()] = first;
    }
    __syncthreads();

    const auto seen = *reinterpret_cast<const Pack<int32_t, kPerLane>*>(&published[side][slot]);
    const int32_t first_seen = publisher[side][slot / kPerThread] + slot % kPerThread;
    most = 0;
    for (const int32_t distance : seen.values) most = max(most, distance);
    const int32_t farthest = WarpMax<kPortable>(most);
    int32_t offset = kPerLane - 1;
#pragma unroll
    for (int i = kPerLane - 2; i >= 0; --i) offset = seen.values[i] == most ? i : offset;
    index = WarpMin<kPortable>(most == farthest ? first_seen + offset : INT32_MAX);
    if (farthest == 0) break;
  }
  AppendUnpicked(samples, count, num_samples, scratch + blockIdx.x * op.num_samples);
}

// A point, and the bits of its squared distance to the nearest sample.
struct Candidate {
  Point point;
  int32_t distance;
};

// The lane that holds the farthest candidate.
template <bool kPortable>
__device__ __forceinline__ int FarthestLane(int32_t distance, int32_t index) {
  const bool is_farthest = distance == WarpMax<kPortable>(distance);
  uint32_t lanes = __ballot_sync(kAllLanes, is_farthest);
  if (lanes & (lanes - 1)) {
    index = is_farthest ? index : INT32_MAX;
    lanes = __ballot_sync(kAllLanes, index == WarpMin<kPortable>(index) && is_farthest);
  }
  return 31 - __clz(lanes);
}

// The cloud is cut along the curve into one bucket per thread, which remembers the bucket's box
// and farthest point. A sample updates only the buckets whose box is nearer to it than that point.
// A whole warp does each update, and buckets that are neighbours belong to different warps.
template <bool kPortable>
__global__ void __launch_bounds__(kBuckets, 1)
    SampleInBuckets(const FarthestPointSample op, const CurveTree tree, int32_t* all_nearest,
                    uint8_t* scratch) {
  constexpr int kWarps = kBuckets / kWarpSize, kLoads = 8;
  __shared__ Point warp_point[2][kWarps];
  __shared__ int32_t warp_distance[2][kWarps];

  const Point* __restrict__ points = tree.points + blockIdx.x * op.num_points;
  int32_t* __restrict__ nearest = all_nearest + blockIdx.x * op.num_points;
  int32_t* samples = op.samples + blockIdx.x * op.num_samples;
  const int32_t num_leaves = tree.level_size[0], num_samples = op.num_samples;
  const int32_t leaves_per_bucket = DivideUp(num_leaves, kBuckets);
  const auto first_leaf = [&](int lane) { return (lane * kWarps + Warp()) * leaves_per_bucket; };

  Box box = Box::Empty();
  const Box* leaves = tree.boxes + int64_t{blockIdx.x} * tree.boxes_per_cloud;
  for (int32_t i = first_leaf(Lane()); i < min(first_leaf(Lane()) + leaves_per_bucket, num_leaves); ++i) {
    box.Include(leaves[i]);
  }
  for (int32_t i = threadIdx.x; i < tree.num_points; i += kBuckets) nearest[i] = INT32_MAX;
  __syncthreads();

  Candidate own{{}, first_leaf(Lane()) < num_leaves ? INT32_MAX : -1};
  int best_lane = 0;
  Point sample = LoadPoint(op.points + blockIdx.x * op.num_points * 3, 0);
  int32_t count = 0;
  while (true) {
    if (threadIdx.x == 0) samples[count] = sample.index;
    if (++count == num_samples) return;
    uint32_t reached =
        __ballot_sync(kAllLanes, __float_as_int(box.SquaredDistance(sample)) < own.distance);
    while (reached) {
      const int owner = 31 - __clz(reached);
      reached ^= 1u << owner;
      const int32_t begin = first_leaf(owner) * kWarpSize;
      const int32_t end = min(begin + leaves_per_bucket * kWarpSize, tree.num_points);
      Candidate best{{}, -1};
      for (int32_t base = begin + Lane(); base < end; base += kLoads * kWarpSize) {
        Candidate loaded[kLoads];
#pragma unroll
        for (int i = 0; i < kLoads; ++i) {
          const int32_t at = base + i * kWarpSize;
          loaded[i] = at < end ? Candidate{Fetch(points + at), nearest[at]} : Candidate{{}, -1};
        }
#pragma unroll
        for (int i = 0; i < kLoads; ++i) {
          Candidate& candidate = loaded[i];
          const int32_t distance = __float_as_int(SquaredDistance(candidate.point, sample));
          if (distance < candidate.distance) nearest[base + i * kWarpSize] = distance;
          candidate.distance = min(distance, candidate.distance);
          const bool wins = (candidate.distance > best.distance) |
                            (candidate.distance == best.distance & candidate.point.index < best.point.index);
          if (wins) best = candidate;
        }
      }
      const int lane = FarthestLane<kPortable>(best.distance, best.point.index);
      const auto from_lane = [lane](auto value) { return __shfl_sync(kAllLanes, value, lane); };
      best = {{from_lane(best.point.x), from_lane(best.point.y), from_lane(best.point.z),
               from_lane(best.point.index)},
              from_lane(best.distance)};
      if (Lane() == owner) own = best;
      if (!reached) best_lane = FarthestLane<kPortable>(own.distance, own.point.index);
    }
    const int side = count & 1;
    if (Lane() == best_lane) {
      warp_point[side][Warp()] = own.point;
      warp_distance[side][Warp()] = own.distance;
    }
    __syncthreads();

    const int32_t distance = Lane() < kWarps ? warp_distance[side][Lane()] : -1;
    const int warp = FarthestLane<kPortable>(distance, warp_point[side][Lane() % kWarps].index);
    sample = Fetch(&warp_point[side][warp]);
    if (warp_distance[side][warp] == 0) break;
  }
  AppendUnpicked(samples, count, num_samples, scratch + blockIdx.x * op.num_samples);
}

struct Buffers {
  uint8_t* picked;
  CurveTree tree;
  int32_t* nearest;

  Buffers(const FarthestPointSample& op, Workspace& workspace)
      : picked(workspace.Take<uint8_t>(op.batch * op.num_samples)),
        tree(op.num_points > kRegisterCloud ? op.batch : 0, op.num_points, workspace),
        nearest(workspace.Take<int32_t>(tree.batch * op.num_points)) {}
};

// Runs SampleInRegisters if the cloud fits, and says whether it did.
template <int kThreads, int kPerThread>
bool TryInRegisters(const FarthestPointSample& op, const Gpu& gpu, uint8_t* scratch) {
  static_assert(kThreads * kPerThread <= kRegisterCloud);
  if (op.num_points > kThreads * kPerThread) return false;
  const auto kernel = gpu.portable ? SampleInRegisters<kThreads, kPerThread, true>
                                   : SampleInRegisters<kThreads, kPerThread, false>;
  Launch(gpu, {op.batch, kThreads}, kernel, op, scratch);
  return true;
}

}  // namespace

size_t FarthestPointSample::GpuWorkspaceBytes(bool) const {
  Workspace workspace;
  Buffers(*this, workspace);
  return workspace.bytes();
}

void FarthestPointSample::RunOnGpu(const Gpu& gpu) const {
  Workspace workspace(gpu.workspace);
  const Buffers buffers(*this, workspace);
  if (TryInRegisters<128, 2>(*this, gpu, buffers.picked) ||
      TryInRegisters<128, 8>(*this, gpu, buffers.picked) ||
      TryInRegisters<128, 16>(*this, gpu, buffers.picked) ||
      TryInRegisters<256, 16>(*this, gpu, buffers.picked) ||
      TryInRegisters<256, 32>(*this, gpu, buffers.picked)) {
    return;
  }
  buffers.tree.Build(gpu, points, 3);
  Launch(gpu, {batch, kBuckets}, gpu.portable ? SampleInBuckets<true> : SampleInBuckets<false>,
         *this, buffers.tree, buffers.nearest, buffers.picked);
}

}  // namespace pointmtl
