// The GPU's spatial index: points sorted along a Hilbert curve, under a tree of tight boxes with
// one child per lane of a warp. The order decides only how fast a search is, never its result.
#pragma once

#include <cfloat>

#include "common/distance.h"
#include "common/gpu.cuh"

namespace pointmtl {

struct Box {
  Point low;  // `low.index` is the lowest index in the box.
  Point high;

  static __device__ Box Empty() {
    return {{FLT_MAX, FLT_MAX, FLT_MAX, INT32_MAX}, {-FLT_MAX, -FLT_MAX, -FLT_MAX, 0}};
  }

  __device__ void Include(const Box& other) {
    low = {fminf(low.x, other.low.x), fminf(low.y, other.low.y), fminf(low.z, other.low.z),
           min(low.index, other.low.index)};
    high = {fmaxf(high.x, other.high.x), fmaxf(high.y, other.high.y), fmaxf(high.z, other.high.z)};
  }

  __device__ float SquaredDistance(const Point& to) const {
    return SquaredLength(Gap(low.x, high.x, to.x), Gap(low.y, high.y, to.y),
                         Gap(low.z, high.z, to.z));
  }
};

__device__ __forceinline__ float SquaredDistance(const Point& a, const Point& b) {
  return SquaredLength(a.x - b.x, a.y - b.y, a.z - b.z);
}

// Reads a point in one access.
__device__ __forceinline__ Point Fetch(const Point* point) {
  const float4 words = *reinterpret_cast<const float4*>(point);
  return {words.x, words.y, words.z, __float_as_int(words.w)};
}

// Level 0 has a box for each 32 consecutive points, and each level above has one for each 32
// boxes. The top level has at most 32.
struct CurveTree {
  static constexpr int kMaxLevels = 5;

  int64_t batch;
  int32_t num_points, num_levels, boxes_per_cloud;
  int32_t level_size[kMaxLevels], level_start[kMaxLevels];
  Point* points;   // [B, N], in curve order.
  Box* boxes;      // [B, boxes_per_cloud]
  uint64_t* keys;  // [B, N], for sorting large clouds.
  Box* bounds;     // [B, parts], for sorting large clouds.

  CurveTree(int64_t batch, int64_t num_points, Workspace& workspace);

  // `clouds` is [B, N, channels], with at most three channels.
  void Build(const Gpu& gpu, const float* clouds, int channels) const;
};

}  // namespace pointmtl
