#include "common/channel_major.cuh"
#include "knn/warp_list.cuh"
#include "spatial/curve_tree.cuh"

namespace pointmtl {
namespace {

constexpr int kWarps = 4;
constexpr int kUnindexedCloud = 256;  // Up to here, measuring every point beats building a tree.
constexpr int kMostInsertions = 8;    // More candidates than this are sorted and merged.

constexpr int kFewNeighbors = 4;  // Up to here, candidates are inserted nearest first instead.

// A distance with its last bits replaced by the lane: one minimum then finds both.
__device__ __forceinline__ int32_t RoughOrder(Key key) {
  return (__float_as_int(DistanceOf(key)) & -kWarpSize) | Lane();
}

// One warp's search for one query of up to three channels.
template <int kDepth, bool kPortable>
struct SpatialSearch {
  Point query;
  Key lowest, bound;
  int last_rank;
  bool is_empty;
  WarpList<kDepth> nearest;

  __device__ SpatialSearch(const Knn& knn, int64_t b, const Point& query, Ranks ranks)
      : query(query),
        lowest(ranks.LowestAdmitted(knn, b * knn.num_queries + query.index)),
        bound(kNoNeighbor),
        last_rank(ranks.count - 1),
        is_empty(true) {
    nearest.Clear();
  }

  // Considers one point per lane.
  __device__ __forceinline__ void Offer(const Point& point, bool present) {
    Key key = MakeKey(SquaredDistance(point, query), point.index);
    const bool wanted = present && key < bound && key >= lowest;
    uint32_t lanes = __ballot_sync(kAllLanes, wanted);
    if (lanes == 0) return;
    if (!wanted) key = kNoNeighbor;
    if (kDepth == 1 && last_rank < kFewNeighbors) {
      do {
        const int lane = WarpMin<kPortable>(RoughOrder(key)) & (kWarpSize - 1);
        nearest.Insert(__shfl_sync(kAllLanes, key, lane));
        if (lane == Lane()) key = kNoNeighbor;
        bound = nearest.At(last_rank);
      } while (__any_sync(kAllLanes, key < bound));
      return;
    }
    if (__popc(lanes) > kMostInsertions) {
      nearest.Merge(key, is_empty);
    } else {
      while (lanes) nearest.Insert(__shfl_sync(kAllLanes, key, TakeBit(lanes)));
    }
    is_empty = false;
    bound = nearest.At(last_rank);
  }

  // Visits the boxes of kLevel under `parent`, nearest first, while they can hold a better point.
  template <int kLevel>
  __device__ __forceinline__ void Visit(const CurveTree& tree, const Point* points,
                                        const Box* boxes, int32_t parent) {
    const int32_t child = parent * kWarpSize + Lane();
    if constexpr (kLevel < 0) {
      Offer(Fetch(points + min(child, tree.num_points - 1)), child < tree.num_points);
    } else {
      Key key = kNoNeighbor;
      if (child < tree.level_size[kLevel]) {
        key = 0;  // Above the tree's top there is one child, which holds everything.
        if (kLevel < tree.num_levels) {
          const Box* box = boxes + tree.level_start[kLevel] + child;
          const Point low = Fetch(&box->low);
          key = MakeKey(Box{low, Fetch(&box->high)}.SquaredDistance(query), low.index);
        }
      }
      const int32_t order = RoughOrder(key);
      while (true) {
        const int32_t next = WarpMin<kPortable>(key < bound ? order : INT32_MAX);
        if (next == INT32_MAX) return;
        if (next == order) key = kNoNeighbor;
        Visit<kLevel - 1>(tree, points, boxes, parent * kWarpSize + (next & (kWarpSize - 1)));
      }
    }
  }
};

// The cloud, and the first of the queries, that fall to this warp.
struct Share {
  int64_t b;
  int32_t query;

  static int64_t BlocksPerCloud(const Knn& knn, int queries_per_warp) {
    return DivideUp(knn.num_queries, kWarps * queries_per_warp);
  }

  __device__ Share(uint32_t blocks_per_cloud, int queries_per_warp)
      : b(blockIdx.x / blocks_per_cloud),
        query((blockIdx.x % blocks_per_cloud * kWarps + Warp()) * queries_per_warp) {}
};

template <int kDepth, bool kPortable>
__global__ void __launch_bounds__(kWarps* kWarpSize)
    SearchUnindexed(const Knn knn, Ranks ranks, uint32_t blocks_per_cloud) {
  const auto [b, query] = Share(blocks_per_cloud, 1);
  if (query >= knn.num_queries) return;
  const float* cloud = knn.points + b * knn.num_points * knn.channels;
  const float* queries = knn.queries + b * knn.num_queries * knn.channels;
  SpatialSearch<kDepth, kPortable> search(knn, b, LoadPoint(queries, query, knn.channels), ranks);
  const int32_t size = knn.num_points;
  for (int32_t first = 0; first < size; first += kWarpSize) {
    const int32_t i = first + Lane();
    search.Offer(LoadPoint(cloud, min(i, size - 1), knn.channels), i < size);
  }
  search.nearest.Write(knn, b * knn.num_queries + query, ranks);
}

template <int kDepth, int kLevels, bool kPortable>
__global__ void __launch_bounds__(kWarps* kWarpSize)
    SearchTree(const Knn knn, const CurveTree tree, Ranks ranks, uint32_t blocks_per_cloud) {
  const auto [b, i] = Share(blocks_per_cloud, 1);
  if (i >= knn.num_queries) return;
  const Point* points = tree.points + b * tree.num_points;
  const Point query =
      knn.queries_are_points()
          ? Fetch(points + i)
          : LoadPoint(knn.queries + b * knn.num_queries * knn.channels, i, knn.channels);
  SpatialSearch<kDepth, kPortable> search(knn, b, query, ranks);
  search.template Visit<kLevels - 1>(tree, points, tree.boxes + b * tree.boxes_per_cloud, 0);
  search.nearest.Write(knn, b * knn.num_queries + query.index, ranks);
}

// A warp measures kQueries queries against 128 points at a time, four to a lane. Candidates wait
// in shared memory until there are enough to be worth a merge.
constexpr int kQueries = 8, kPointsPerLane = 4;

struct FeatureQuery {
  WarpList<2> nearest[kWarpSize];
  Key waiting[kWarpSize];
  Key lowest;
};

// Merges the waiting candidates, and returns the new bound.
__device__ __noinline__ Key MergeWaiting(FeatureQuery& state, int num_waiting, int last_rank) {
  __syncwarp();
  WarpList<2> nearest = state.nearest[Lane()];
  nearest.Merge(Lane() < num_waiting ? state.waiting[Lane()] : kNoNeighbor, false);
  state.nearest[Lane()] = nearest;
  __syncwarp();
  return nearest.At(last_rank);
}

__global__ void __launch_bounds__(kWarps* kWarpSize, 4)
    SearchFeatures(const Knn knn, const ChannelMajor points, const ChannelMajor queries,
                   Ranks ranks, uint32_t blocks_per_cloud) {
  __shared__ FeatureQuery all_states[kWarps][kQueries];
  const auto [b, first_query] = Share(blocks_per_cloud, kQueries);
  const int num_own = min(kQueries, queries.num_points - first_query);
  if (num_own <= 0) return;
  FeatureQuery* states = all_states[Warp()];
  const int64_t first_row = b * knn.num_queries + first_query;
  Key bounds[kQueries];
  int num_waiting[kQueries] = {};
#pragma unroll
  for (int q = 0; q < kQueries; ++q) {
    bounds[q] = q < num_own ? kNoNeighbor : 0;
    states[q].nearest[Lane()].Clear();
  }
  if (Lane() < kQueries) {
    states[Lane()].lowest = Lane() < num_own ? ranks.LowestAdmitted(knn, first_row + Lane()) : 0;
  }
  __syncwarp();

  for (int32_t tile = 0; tile < points.num_points; tile += kPointsPerLane * kWarpSize) {
    const int32_t first = tile + Lane() * kPointsPerLane;
    float distances[kQueries][kPointsPerLane] = {};
    const float* point_channel = points.channel(b, 0) + first;
    const float* query_channel = queries.channel(b, 0) + first_query;
#pragma unroll 4
    for (int32_t c = 0; c < points.channels; ++c) {
      const Pack<float, 4> own = LoadFour(point_channel);
      const Pack<float, 4> asked[] = {LoadFour(query_channel), LoadFour(query_channel + 4)};
      point_channel += points.stride;
      query_channel += queries.stride;
#pragma unroll
      for (int q = 0; q < kQueries; ++q) {
#pragma unroll
        for (int p = 0; p < kPointsPerLane; ++p) {
          distances[q][p] += Square(own.values[p] - asked[q / 4].values[q % 4]);
        }
      }
    }
#pragma unroll
    for (int q = 0; q < kQueries; ++q) {
      const Key lowest = states[q].lowest;
#pragma unroll
      for (int p = 0; p < kPointsPerLane; ++p) {
        const Key key = MakeKey(distances[q][p], first + p);
        const bool wanted = first + p < points.num_points && key < bounds[q] && key >= lowest;
        const uint32_t lanes = __ballot_sync(kAllLanes, wanted);
        if (num_waiting[q] + __popc(lanes) > kWarpSize) {
          bounds[q] = MergeWaiting(states[q], num_waiting[q], ranks.count - 1);
          num_waiting[q] = 0;
        }
        if (wanted) states[q].waiting[num_waiting[q] + __popc(lanes & LanesBelow())] = key;
        num_waiting[q] += __popc(lanes);
      }
    }
  }
#pragma unroll
  for (int q = 0; q < kQueries; ++q) {
    if (q >= num_own) break;
    MergeWaiting(states[q], num_waiting[q], 0);
    states[q].nearest[Lane()].Write(knn, first_row + q, ranks);
  }
}

struct Buffers {
  CurveTree tree;
  ChannelMajor points, queries;

  Buffers(const Knn& knn, Workspace& workspace)
      : tree(knn.is_spatial() && knn.num_points > kUnindexedCloud ? knn.batch : 0, knn.num_points,
             workspace),
        points(knn.is_spatial() ? 0 : knn.batch, knn.num_points, knn.channels, workspace),
        queries(points.num_clouds, knn.num_queries, knn.channels, workspace) {}
};

template <int kDepth, bool kPortable>
void SearchSpace(const Knn& knn, const Gpu& gpu, const CurveTree& tree, Ranks ranks) {
  const int64_t blocks_per_cloud = Share::BlocksPerCloud(knn, 1);
  const Grid grid{knn.batch * blocks_per_cloud, kWarps * kWarpSize};
  if (tree.batch == 0) {
    return Launch(gpu, grid, SearchUnindexed<kDepth, kPortable>, knn, ranks, blocks_per_cloud);
  }
  const auto kernel = tree.num_levels == 1   ? SearchTree<kDepth, 1, kPortable>
                      : tree.num_levels == 2 ? SearchTree<kDepth, 2, kPortable>
                                             : SearchTree<kDepth, CurveTree::kMaxLevels, kPortable>;
  Launch(gpu, grid, kernel, knn, tree, ranks, blocks_per_cloud);
}

}  // namespace

size_t Knn::GpuWorkspaceBytes(bool) const {
  Workspace workspace;
  Buffers(*this, workspace);
  return workspace.bytes();
}

void Knn::RunOnGpu(const Gpu& gpu) const {
  Workspace workspace(gpu.workspace);
  Buffers buffers(*this, workspace);
  if (buffers.tree.batch) buffers.tree.Build(gpu, points, channels);
  if (!is_spatial()) {
    buffers.points.Fill(gpu, points, true);
    if (queries_are_points()) {
      buffers.queries = buffers.points;
    } else {
      buffers.queries.Fill(gpu, queries, true);
    }
  }
  for (int32_t first = 0; first < k; first += kMaxRanksPerPass) {
    const Ranks ranks{first, std::min<int32_t>(kMaxRanksPerPass, k - first)};
    if (!is_spatial()) {
      const int64_t blocks_per_cloud = Share::BlocksPerCloud(*this, kQueries);
      Launch(gpu, {batch * blocks_per_cloud, kWarps * kWarpSize}, SearchFeatures, *this,
             buffers.points, buffers.queries, ranks, blocks_per_cloud);
    } else if (ranks.count <= kWarpSize) {
      (gpu.portable ? SearchSpace<1, true> : SearchSpace<1, false>)(*this, gpu, buffers.tree,
                                                                    ranks);
    } else {
      (gpu.portable ? SearchSpace<2, true> : SearchSpace<2, false>)(*this, gpu, buffers.tree,
                                                                    ranks);
    }
  }
}

}  // namespace pointmtl
