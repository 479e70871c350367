// Half a warp takes a centre, and walks its edges.
#include "attend/quads.cuh"

namespace pointmtl {
namespace {

constexpr int kThreads = 256, kCentersPerBlock = kThreads / kQuadsPerRow;
constexpr int kMostBlocksPerBranch = 256;
constexpr int kInFlight = 7;  // Rows that a lane loads before it uses the first.

struct Moments {
  Quad sum, squares;
};

// A branch's blocks take its centres in turn.
int BlocksPerBranch(const Edges& edges) {
  return std::min<int64_t>(DivideUp(edges.centers_per_branch(), kCentersPerBlock),
                           kMostBlocksPerBranch);
}

// Calls visit(center, first_point) for the centres of this half warp.
template <typename Visit>
__device__ void ForEachCenter(const Edges& edges, int blocks_per_branch, Visit visit) {
  const int64_t first = blockIdx.x / blocks_per_branch * edges.centers_per_branch();
  for (int64_t center =
           first + blockIdx.x % blocks_per_branch * kCentersPerBlock + threadIdx.x / kQuadsPerRow;
       center < first + edges.centers_per_branch();
       center += blocks_per_branch * kCentersPerBlock) {
    visit(center, center / edges.num_centers * edges.num_points);
  }
}

// Calls visit(neighbor, edge) for the edges of a centre.
template <typename Visit>
__device__ void ForEachEdge(const Edges& edges, int64_t center, int64_t first_point, Visit visit) {
  const Column column(edges.width);
  const float* ends = column.From(edges.ends, first_point);
  const Quad start = column.Load(edges.centers, center);
  const int k = edges.k;
  for (int first = 0; first < k; first += kInFlight) {
    int32_t neighbors[kInFlight];
    Quad rows[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      neighbors[i] = edges.Neighbor(center, min(first + i, k - 1));
      rows[i] = column.Load(ends, neighbors[i]);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i < k) visit(neighbors[i], rows[i] - start);
    }
  }
}

// The total over a block's half warps, which only the first of them receives.
__device__ Moments BlockTotal(Moments own) {
  __shared__ Moments all[kThreads];
  all[threadIdx.x] = own;
  __syncthreads();
  if (threadIdx.x >= kQuadsPerRow) return {};
  for (int i = threadIdx.x + kQuadsPerRow; i < kThreads; i += kQuadsPerRow) {
    own = {own.sum + all[i].sum, own.squares + all[i].squares};
  }
  return own;
}

__global__ void __launch_bounds__(kThreads)
    SumEdges(Edges edges, int blocks_per_branch, Moments* parts) {
  Moments own{};
  ForEachCenter(edges, blocks_per_branch, [&](int64_t center, int64_t first_point) {
    ForEachEdge(edges, center, first_point,
                [&](int32_t, Quad edge) { own = {own.sum + edge, own.squares + edge * edge}; });
  });
  own = BlockTotal(own);
  if (threadIdx.x < kQuadsPerRow) parts[int64_t{blockIdx.x} * kQuadsPerRow + threadIdx.x] = own;
}

// A block for each branch.
__global__ void __launch_bounds__(kThreads)
    Average(EdgeMoments op, int blocks_per_branch, const Moments* parts) {
  const int count = blocks_per_branch * kQuadsPerRow;
  parts += int64_t{blockIdx.x} * count;
  Moments own{};
#pragma unroll 8
  for (int i = threadIdx.x; i < count; i += kThreads) {
    own = {own.sum + parts[i].sum, own.squares + parts[i].squares};
  }
  own = BlockTotal(own);
  if (threadIdx.x >= kQuadsPerRow) return;
  const Column column(op.edges.width);
  const Quad share = Splat(1.0f / op.edges.edges_per_branch());
  column.Store(op.mean, blockIdx.x, own.sum * share);
  column.Store(op.square, blockIdx.x, own.squares * share);
}

__global__ void __launch_bounds__(kThreads)
    SpreadOverEdges(EdgeMomentsGradient op, int blocks_per_branch, bool portable) {
  const Column column(op.edges.width);
  const int branch = blockIdx.x / blocks_per_branch;
  const float share = 1.0f / op.edges.edges_per_branch();
  const Quad constant = column.Load(op.mean_upstream, branch) * Splat(share);
  const Quad slope = column.Load(op.square_upstream, branch) * Splat(2 * share);
  ForEachCenter(op.edges, blocks_per_branch, [&](int64_t center, int64_t first_point) {
    float* to_ends = column.From(op.to_ends, first_point);
    Quad to_center{};
    ForEachEdge(op.edges, center, first_point, [&](int32_t neighbor, Quad edge) {
      const Quad to_edge = constant + slope * edge;
      column.Add(to_ends, neighbor, to_edge, portable);
      to_center = to_center - to_edge;
    });
    column.Store(op.to_centers, center, to_center);
  });
}

}  // namespace

size_t EdgeMoments::GpuWorkspaceBytes(bool) const {
  return edges.branches * BlocksPerBranch(edges) * kQuadsPerRow * sizeof(Moments);
}

void EdgeMoments::RunOnGpu(const Gpu& gpu) const {
  RequireQuads(edges, edges.width, {mean, square});
  const int blocks = BlocksPerBranch(edges);
  Moments* parts = static_cast<Moments*>(gpu.workspace);
  Launch(gpu, {edges.branches * blocks, kThreads}, SumEdges, edges, blocks, parts);
  Launch(gpu, {edges.branches, kThreads}, Average, *this, blocks, parts);
}

size_t EdgeMomentsGradient::GpuWorkspaceBytes(bool) const { return 0; }

void EdgeMomentsGradient::RunOnGpu(const Gpu& gpu) const {
  RequireQuads(edges, edges.width, {mean_upstream, square_upstream, to_ends, to_centers});
  RequireAtomics(gpu);
  SetToZero(gpu, to_ends, edges.num_clouds() * edges.num_points * edges.width);
  const int blocks = BlocksPerBranch(edges);
  Launch(gpu, {edges.branches * blocks, kThreads}, SpreadOverEdges, *this, blocks, gpu.portable);
}

}  // namespace pointmtl
