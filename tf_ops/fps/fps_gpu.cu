// One block samples one cloud, which is cut along the curve into compact parts. A new sample
// updates only the parts whose box is nearer to it than their farthest point is to a sample.
#include "fps/election.cuh"

namespace pointmtl {
namespace {

constexpr int kWarps = Election::kWarps, kThreads = kWarps * kWarpSize;
constexpr int kMostRegisterLeaves = 8, kRegisterCloud = kMostRegisterLeaves * kThreads;

__device__ __forceinline__ bool Reaches(const Point& sample, const Box& box, Distance farthest) {
  return __float_as_int(box.SquaredDistance(sample)) < farthest;
}

__device__ Box EncloseLeaves(const CurveTree& tree, int32_t first, int32_t count) {
  const Box* leaves = tree.boxes + int64_t{blockIdx.x} * tree.boxes_per_cloud;
  Box box = Box::Empty();
#pragma unroll 2
  for (int32_t i = first; i < min(first + count, tree.level_size[0]); ++i) box.Include(leaves[i]);
  return box;
}

// For small clouds: each warp keeps one part, of up to kLeaves leaves, in its registers.
template <int kLeaves, bool kPortable>
__global__ void __launch_bounds__(kThreads, 1)
    SampleInRegisters(const FarthestPointSample op, const CurveTree tree, uint8_t* scratch) {
  __shared__ Election::Shared shared;
  Election election(op, scratch, shared);
  const float* cloud = op.points + blockIdx.x * op.num_points * 3;
  const int32_t part_leaves = DivideUp(tree.level_size[0], kWarps);
  const int32_t first_leaf = Warp() * part_leaves;
  const Box box = EncloseLeaves(tree, first_leaf, part_leaves);
  Point points[kLeaves];
  Distance nearest[kLeaves];
#pragma unroll
  for (int i = 0; i < kLeaves; ++i) {
    const int32_t at = (first_leaf + i) * kWarpSize + Lane();
    points[i] = Fetch(tree.points + blockIdx.x * op.num_points + min(at, tree.num_points - 1));
    nearest[i] = i < part_leaves && at < tree.num_points ? kUnmeasured : kAbsent;
  }

  Nominee nominee{{0, 0, 0, -1}, first_leaf < tree.level_size[0] ? kUnmeasured : kAbsent, kAbsent};
  while (!election.is_over()) {
    const bool reaches =
        Lane() < election.num_new() && Reaches(election.new_sample(Lane()), box, nominee.distance);
    uint32_t reaching = __ballot_sync(kAllLanes, reaches);
    if (reaching) {
      do {
        const Point sample = election.new_sample(TakeBit(reaching));
#pragma unroll
        for (int i = 0; i < kLeaves; ++i) nearest[i] = min(nearest[i], Measure(points[i], sample));
      } while (reaching);
      Distance most = kAbsent;
      for (const Distance distance : nearest) most = max(most, distance);
      nominee.distance = WarpMax<kPortable>(most);
      int32_t index = INT32_MAX;
#pragma unroll
      for (int i = 0; i < kLeaves; ++i) {
        index = min(index, nearest[i] == most ? points[i].index : INT32_MAX);
      }
      index = WarpMin<kPortable>(most == nominee.distance ? index : INT32_MAX);
      // Distances only shrink, so a nominee that stays can keep its bound on the rest.
      if (index != nominee.point.index) {
        nominee.point = LoadPoint(cloud, index);
        Distance rest = 0;
#pragma unroll
        for (int i = 0; i < kLeaves; ++i) {
          rest = max(rest, min(nearest[i], Measure(points[i], nominee.point)));
        }
        nominee.rest = WarpMax<kPortable>(rest);
      }
    }
    election.Hold(nominee);
  }
}

// The farthest of the lanes' points, with its distance, and the lane that held it.
template <bool kPortable>
__device__ __forceinline__ int ShareFarthest(Point& point, Distance& distance) {
  const Distance most = WarpMax<kPortable>(distance);
  const int32_t index = WarpMin<kPortable>(distance == most ? point.index : INT32_MAX);
  const int lane =
      31 - __clz(__ballot_sync(kAllLanes, (distance == most) & (point.index == index)));
  const auto from_lane = [lane](float value) { return __shfl_sync(kAllLanes, value, lane); };
  point = {from_lane(point.x), from_lane(point.y), from_lane(point.z), index};
  distance = most;
  return lane;
}

// For large clouds: the points stay in memory, and each thread keeps one part's box and nominee.
// A whole warp does each update, and parts that are neighbours belong to different warps.
template <bool kPortable>
__global__ void __launch_bounds__(kThreads, 1)
    SampleInMemory(const FarthestPointSample op, const CurveTree tree, uint8_t* scratch,
                   Distance* all_nearest) {
  constexpr int kLoads = 4;  // Leaves in flight; a smaller part would cost as much to update.
  __shared__ Election::Shared shared;
  const Point* points = tree.points + blockIdx.x * op.num_points;
  Distance* nearest = all_nearest + blockIdx.x * op.num_points;
  for (int32_t i = threadIdx.x; i < tree.num_points; i += blockDim.x) nearest[i] = kUnmeasured;
  Election election(op, scratch, shared);
  const int32_t part_leaves =
      max(kLoads, static_cast<int32_t>(DivideUp(tree.level_size[0], kThreads)));
  const auto first_leaf = [&](int lane) { return (lane * kWarps + Warp()) * part_leaves; };
  const Box box = EncloseLeaves(tree, first_leaf(Lane()), part_leaves);

  Nominee of_part{{}, first_leaf(Lane()) < tree.level_size[0] ? kUnmeasured : kAbsent, kAbsent};
  Nominee of_warp{{}, kAbsent, kAbsent};
  while (!election.is_over()) {
    uint32_t reaching = 0;
    for (int i = 0; i < election.num_new(); ++i) {
      reaching |= uint32_t{Reaches(election.new_sample(i), box, of_part.distance)} << i;
    }
    uint32_t owners = __ballot_sync(kAllLanes, reaching);
    while (owners) {
      const int owner = TakeBit(owners);
      const uint32_t samples = __shfl_sync(kAllLanes, reaching, owner);
      const int32_t begin = first_leaf(owner) * kWarpSize;
      const int32_t end = min(begin + part_leaves * kWarpSize, tree.num_points);
      Nominee best{{}, kAbsent, 0};
      Distance runner_up = 0;  // Among this lane's points.
      for (int32_t first = begin; first < end; first += kLoads * kWarpSize) {
        Point loaded[kLoads];
        Distance distances[kLoads];
#pragma unroll
        for (int i = 0; i < kLoads; ++i) {
          const int32_t at = first + i * kWarpSize + Lane();
          loaded[i] = Fetch(points + min(at, end - 1));
          distances[i] = at < end ? nearest[at] : kAbsent;
        }
        for (uint32_t pending = samples; pending;) {
          const Point sample = election.new_sample(TakeBit(pending));
#pragma unroll
          for (int i = 0; i < kLoads; ++i) {
            distances[i] = min(distances[i], Measure(loaded[i], sample));
          }
        }
#pragma unroll
        for (int i = 0; i < kLoads; ++i) {
          if (distances[i] != kAbsent) nearest[first + i * kWarpSize + Lane()] = distances[i];
          runner_up = max(runner_up, min(distances[i], best.distance));
          if (IsFarther(distances[i], loaded[i].index, best.distance, best.point.index)) {
            best.point = loaded[i];
            best.distance = distances[i];
          }
        }
      }
      const Nominee of_lane = best;
      ShareFarthest<kPortable>(best.point, best.distance);
      best.rest = WarpMax<kPortable>(
          max(runner_up, min(of_lane.distance, Measure(of_lane.point, best.point))));
      if (Lane() == owner) of_part = best;
      if (owners) continue;
      of_warp = of_part;
      const int lane = ShareFarthest<kPortable>(of_warp.point, of_warp.distance);
      of_warp.rest = WarpMax<kPortable>(Lane() == lane ? of_part.rest : of_part.distance);
    }
    election.Hold(of_warp);
  }
}

struct Buffers {
  CurveTree tree;
  uint8_t* scratch;
  Distance* nearest;

  Buffers(const FarthestPointSample& op, Workspace& workspace)
      : tree(op.batch, op.num_points, workspace),
        scratch(workspace.Take<uint8_t>(op.batch * op.num_samples)),
        nearest(workspace.Take<Distance>(op.num_points > kRegisterCloud ? op.batch * op.num_points
                                                                        : 0)) {}
};

// Runs SampleInRegisters if the cloud fits, and says whether it did.
template <int kLeaves>
bool TryInRegisters(const FarthestPointSample& op, const Gpu& gpu, const Buffers& buffers) {
  if (buffers.tree.level_size[0] > kWarps * kLeaves) return false;
  const auto kernel =
      gpu.portable ? SampleInRegisters<kLeaves, true> : SampleInRegisters<kLeaves, false>;
  Launch(gpu, {op.batch, kThreads}, kernel, op, buffers.tree, buffers.scratch);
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
  buffers.tree.Build(gpu, points, 3);
  if (TryInRegisters<1>(*this, gpu, buffers) || TryInRegisters<2>(*this, gpu, buffers) ||
      TryInRegisters<4>(*this, gpu, buffers) ||
      TryInRegisters<kMostRegisterLeaves>(*this, gpu, buffers)) {
    return;
  }
  Launch(gpu, {batch, kThreads}, gpu.portable ? SampleInMemory<true> : SampleInMemory<false>, *this,
         buffers.tree, buffers.scratch, buffers.nearest);
}

}  // namespace pointmtl
