// A thread takes four channels of a centre (one, if the rows are not aligned) and walks its edges.
#include <initializer_list>

#include "common/atomic.cuh"
#include "rectified/rectified.h"

namespace pointmtl {
namespace {

constexpr int kThreads = 256;
constexpr int kLanesPerEdge = 8;  // Eight packs of four fill a cache line.

__device__ __forceinline__ float Steepness(float edge, float slope) {
  return edge > 0 ? 1.0f : slope;
}

template <int kPack>
__device__ __forceinline__ Pack<float, kPack> Read(const float* from) {
  return *reinterpret_cast<const Pack<float, kPack>*>(from);
}

template <typename T, int kPack>
__device__ __forceinline__ void Write(T* to, Pack<T, kPack> pack) {
  *reinterpret_cast<Pack<T, kPack>*>(to) = pack;
}

// What one thread works on.
template <int kPack>
struct Place {
  int64_t own;  // The offset of its channels in an array of centres.
  int64_t center, first_end;

  __device__ explicit Place(const Edges& edges) : own(ThreadInGrid() * kPack) {
    center = own / edges.width;
    first_end = center / edges.num_centers * edges.num_points * edges.width + own % edges.width;
  }

  __device__ bool Exists(const Edges& edges) const {
    return center < edges.num_clouds() * edges.num_centers;
  }

  // The offset of its channels of a neighbour in an array of points.
  __device__ int64_t End(const Edges& edges, int i) const {
    return first_end + edges.Neighbor(center, i) * edges.width;
  }
};

// A group of `lanes` threads, a power of two, takes an edge.
template <int kPack>
__global__ void __launch_bounds__(kThreads) Score(EdgeScores op, int lanes) {
  const Edges& edges = op.rectified.edges;
  const int64_t count = edges.branches * edges.edges_per_branch();
  const int64_t number = ThreadInGrid() >> (31 - __clz(lanes));
  const int lane = threadIdx.x & (lanes - 1);
  float sum = 0;
  if (number < count) {
    const int64_t center = number / edges.k;
    const int64_t point =
        center / edges.num_centers * edges.num_points + edges.Neighbor(center, number % edges.k);
    const float slope = *op.rectified.slope;
    for (int h = lane * kPack; h < edges.width; h += lanes * kPack) {
      const auto end = Read<kPack>(edges.ends + point * edges.width + h);
      const auto start = Read<kPack>(edges.centers + center * edges.width + h);
      const auto probe = Read<kPack>(op.probe + center * edges.width + h);
      for (int c = 0; c < kPack; ++c) {
        const float edge = end.values[c] - start.values[c];
        sum += edge * Steepness(edge, slope) * probe.values[c];
      }
    }
  }
  for (int step = lanes / 2; step > 0; step /= 2) sum += __shfl_xor_sync(kAllLanes, sum, step);
  if (number < count && lane == 0) op.scores[number] = sum;
}

template <int kPack>
__global__ void __launch_bounds__(kThreads) Pool(EdgePool op) {
  const Edges& edges = op.rectified.edges;
  const Place<kPack> place(edges);
  if (!place.Exists(edges)) return;
  const float slope = *op.rectified.slope;
  const auto start = Read<kPack>(edges.centers + place.own);
  Pack<float, kPack> sum{};
#pragma unroll 4
  for (int i = 0; i < edges.k; ++i) {
    const auto end = Read<kPack>(edges.ends + place.End(edges, i));
    const float weight = op.weights[place.center * edges.k + i];
    for (int c = 0; c < kPack; ++c) {
      const float edge = end.values[c] - start.values[c];
      sum.values[c] += edge * Steepness(edge, slope) * weight;
    }
  }
  Write(op.pooled + place.own, sum);
}

template <int kPack>
__global__ void __launch_bounds__(kThreads) Spread(EdgeSpread op, bool portable) {
  const Edges& edges = op.rectified.edges;
  const Place<kPack> place(edges);
  if (!place.Exists(edges)) return;
  const float slope = *op.rectified.slope;
  const auto start = Read<kPack>(edges.centers + place.own);
  const auto probe = Read<kPack>(op.probe + place.own);
  Pack<float, kPack> sum{};
#pragma unroll 4
  for (int i = 0; i < edges.k; ++i) {
    const int64_t at = place.End(edges, i);
    const auto end = Read<kPack>(edges.ends + at);
    const float weight = op.weights[place.center * edges.k + i];
    float terms[kPack];
    for (int c = 0; c < kPack; ++c) {
      terms[c] = probe.values[c] * weight * Steepness(end.values[c] - start.values[c], slope);
      sum.values[c] -= terms[c];
    }
    AtomicAdd(op.to_ends + at, terms, portable);
  }
  Write(op.to_centers + place.own, sum);
}

template <int kPack>
__global__ void __launch_bounds__(kThreads) FindLargest(LargestEnd op) {
  const Edges& edges = op.edges;
  const Place<kPack> place(edges);
  if (!place.Exists(edges)) return;
  Pack<float, kPack> largest{};
  Pack<int32_t, kPack> best{};
#pragma unroll 4
  for (int i = 0; i < edges.k; ++i) {
    const auto end = Read<kPack>(edges.ends + place.End(edges, i));
    for (int c = 0; c < kPack; ++c) {
      if (i == 0 || end.values[c] > largest.values[c]) {
        largest.values[c] = end.values[c];
        best.values[c] = edges.Neighbor(place.center, i);
      }
    }
  }
  Write(op.rows + place.own, best);
}

// Whether every row of these arrays starts on 16 bytes.
bool FitsQuads(const Edges& edges, std::initializer_list<const void*> arrays) {
  uintptr_t addresses = BitCast<uintptr_t>(edges.ends) | BitCast<uintptr_t>(edges.centers);
  for (const void* array : arrays) addresses |= BitCast<uintptr_t>(array);
  return edges.width % 4 == 0 && addresses % 16 == 0;
}

Grid GridOfPlaces(const Edges& edges, bool quads) {
  const int64_t values = edges.num_clouds() * edges.num_centers * edges.width;
  return {DivideUp(quads ? values / 4 : values, kThreads), kThreads};
}

}  // namespace

size_t EdgeScores::GpuWorkspaceBytes(bool) const { return 0; }
size_t EdgePool::GpuWorkspaceBytes(bool) const { return 0; }
size_t EdgeSpread::GpuWorkspaceBytes(bool) const { return 0; }
size_t LargestEnd::GpuWorkspaceBytes(bool) const { return 0; }

void EdgeScores::RunOnGpu(const Gpu& gpu) const {
  const Edges& edges = rectified.edges;
  int lanes = 1;
  while (lanes < kLanesPerEdge && lanes * 16 < edges.width) lanes *= 2;
  const Grid grid{DivideUp(edges.branches * edges.edges_per_branch() * lanes, kThreads), kThreads};
  Launch(gpu, grid, FitsQuads(edges, {probe}) ? Score<4> : Score<1>, *this, lanes);
}

void EdgePool::RunOnGpu(const Gpu& gpu) const {
  const bool quads = FitsQuads(rectified.edges, {pooled});
  Launch(gpu, GridOfPlaces(rectified.edges, quads), quads ? Pool<4> : Pool<1>, *this);
}

void EdgeSpread::RunOnGpu(const Gpu& gpu) const {
  const Edges& edges = rectified.edges;
  RequireAtomics(gpu);
  SetToZero(gpu, to_ends, edges.num_clouds() * edges.num_points * edges.width);
  const bool quads = FitsQuads(edges, {probe, to_ends, to_centers});
  Launch(gpu, GridOfPlaces(edges, quads), quads ? Spread<4> : Spread<1>, *this, gpu.portable);
}

void LargestEnd::RunOnGpu(const Gpu& gpu) const {
  const bool quads = FitsQuads(edges, {rows});
  Launch(gpu, GridOfPlaces(edges, quads), quads ? FindLargest<4> : FindLargest<1>, *this);
}

}  // namespace pointmtl
