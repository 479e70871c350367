// How the warps of a block, which share a cloud, agree on its next samples.
//
// Sampling is sequential, and a round of agreement costs more than the arithmetic between rounds.
// So a round yields several samples. Each warp nominates its farthest point. Ranked by distance,
// the nominees are exactly the next samples for as long as no earlier one changes a nominee's
// distance, or leaves behind in its own warp a point that is as far.
#pragma once

#include "fps/fps.h"
#include "spatial/curve_tree.cuh"

namespace pointmtl {

// Here squared distances are held as the integers that their bits spell, which keeps their order.
using Distance = int32_t;
constexpr Distance kUnmeasured = INT32_MAX, kAbsent = -1;

__device__ __forceinline__ Distance Measure(const Point& a, const Point& b) {
  return __float_as_int(SquaredDistance(a, b));
}

struct Nominee {
  Point point;
  Distance distance;  // To the nearest sample; kAbsent if there are no points to choose from.
  Distance rest;      // No point it was chosen from would be farther than this, once it is picked.
};

__device__ __forceinline__ bool IsFarther(Distance distance, int32_t index, Distance other_distance,
                                          int32_t other_index) {
  return (distance > other_distance) | ((distance == other_distance) & (index < other_index));
}

class Election {
 public:
  static constexpr int kWarps = kWarpSize;  // So that a warp can weigh one nominee per lane.

  struct Shared {
    Point points[kWarps];
    int2 distances[kWarps];  // A nominee's `distance` and `rest`.
    Point ranked[kWarps];    // With index -1 where the nominee is not certain to be next.
  };

  // `scratch` has a byte for every sample of the batch. The first sample is point 0.
  __device__ Election(const FarthestPointSample& op, uint8_t* scratch, Shared& shared)
      : shared_(shared),
        samples_(op.samples + blockIdx.x * op.num_samples),
        scratch_(scratch + blockIdx.x * op.num_samples),
        num_samples_(op.num_samples) {
    if (threadIdx.x == 0) {
      shared.ranked[0] = LoadPoint(op.points + blockIdx.x * op.num_points * 3, 0);
      samples_[0] = 0;
    }
    __syncthreads();
  }

  // The samples of the last round.
  __device__ int num_new() const { return num_new_; }
  __device__ Point new_sample(int i) const { return Fetch(&shared_.ranked[i]); }

  __device__ bool is_over() const { return count_ >= num_samples_; }

  // Holds a round. All of a warp's lanes pass the same nominee.
  __device__ __forceinline__ void Hold(Nominee own) {
    if (own.distance == kAbsent) own.point.index = Warp();  // So that no two ranks are equal.
    if (Lane() == 0) {
      shared_.points[Warp()] = own.point;
      shared_.distances[Warp()] = {own.distance, own.rest};
    }
    __syncthreads();
    const Point other = Fetch(&shared_.points[Lane()]);
    const int2 distances = shared_.distances[Lane()];
    const bool is_earlier = IsFarther(distances.x, other.index, own.distance, own.point.index);
    const bool interferes =
        (Measure(other, own.point) < own.distance) | (distances.y >= own.distance);
    const int rank = __popc(__ballot_sync(kAllLanes, is_earlier));
    if (__any_sync(kAllLanes, is_earlier & interferes) || own.distance <= 0) own.point.index = -1;
    if (Lane() == 0) shared_.ranked[rank] = own.point;
    __syncthreads();

    const int32_t index = shared_.ranked[Lane()].index;
    const uint32_t certain = __ballot_sync(kAllLanes, index >= 0);
    num_new_ = __popc(certain & ~(certain + 1));
    if (threadIdx.x < min(num_new_, num_samples_ - count_)) samples_[count_ + threadIdx.x] = index;
    count_ += num_new_;
    if (num_new_ == 0) AppendUnpicked();
  }

 private:
  // Every point now coincides with a sample, so the lowest indices not yet picked follow.
  __device__ void AppendUnpicked() {
    for (int32_t i = threadIdx.x; i < num_samples_; i += blockDim.x) scratch_[i] = false;
    __syncthreads();
    for (int32_t i = threadIdx.x; i < count_; i += blockDim.x) {
      if (samples_[i] < num_samples_) scratch_[samples_[i]] = true;
    }
    __syncthreads();
    for (int32_t index = Lane(); Warp() == 0 && count_ < num_samples_; index += kWarpSize) {
      const bool unpicked = index < num_samples_ && !scratch_[index];
      const uint32_t lanes = __ballot_sync(kAllLanes, unpicked);
      const int32_t position = count_ + __popc(lanes & LanesBelow());
      if (unpicked && position < num_samples_) samples_[position] = index;
      count_ += __popc(lanes);
    }
    count_ = num_samples_;
  }

  Shared& shared_;
  int32_t* const samples_;
  uint8_t* const scratch_;
  const int32_t num_samples_;
  int32_t count_ = 1;
  int num_new_ = 1;
};

}  // namespace pointmtl
