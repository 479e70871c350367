// What the GPU kernels on edges share: half a warp holds a row of 64 channels, four to a lane.
#pragma once

#include <initializer_list>

#include "attend/attend.h"
#include "common/atomic.cuh"

namespace pointmtl {

constexpr int kQuadsPerRow = kWarpSize / 2, kRowWidth = 4 * kQuadsPerRow;

struct alignas(16) Quad {
  float values[4];

  __device__ float& operator[](int c) { return values[c]; }
  __device__ float operator[](int c) const { return values[c]; }
};

// The quad whose channel c is value(c).
template <typename Value>
__device__ __forceinline__ Quad QuadOf(Value value) {
  return {{value(0), value(1), value(2), value(3)}};
}

__device__ __forceinline__ Quad operator+(Quad a, Quad b) {
  return QuadOf([&](int c) { return a[c] + b[c]; });
}

__device__ __forceinline__ Quad operator-(Quad a, Quad b) {
  return QuadOf([&](int c) { return a[c] - b[c]; });
}

__device__ __forceinline__ Quad operator*(Quad a, Quad b) {
  return QuadOf([&](int c) { return a[c] * b[c]; });
}

__device__ __forceinline__ Quad Splat(float value) { return {{value, value, value, value}}; }

// A lane's four channels of the rows of an array. A lane past the end of the rows reads their
// last four channels, which keeps loads free of branches, and writes nothing.
class Column {
 public:
  __device__ Column(int width, int first_channel = 0)
      : width_(width), channel_(first_channel + 4 * (threadIdx.x % kQuadsPerRow)) {
    present_ = channel_ < width;
    channel_ = min(channel_, width - 4);
  }

  __device__ bool present() const { return present_; }

  // Moves an array's start to `row`. Rows within a cloud then need only 32 bits.
  template <typename T>
  __device__ T* From(T* array, int64_t row) const {
    return array + row * width_;
  }

  template <typename Row>
  __device__ Quad Load(const float* array, Row row) const {
    const float4 quad = __ldg(reinterpret_cast<const float4*>(At(array, row)));
    return {{quad.x, quad.y, quad.z, quad.w}};
  }

  template <typename Row>
  __device__ void Store(float* array, Row row, Quad quad) const {
    if (present_) *reinterpret_cast<Quad*>(At(array, row)) = quad;
  }

  template <typename Row>
  __device__ void Add(float* array, Row row, Quad quad, bool portable) const {
    if (present_) AtomicAdd(At(array, row), quad.values, portable);
  }

 private:
  template <typename T, typename Row>
  __device__ T* At(T* array, Row row) const {
    return array + channel_ + int64_t{row} * width_;
  }

  int width_, channel_;
  bool present_;
};

inline void RequireQuads(const Edges& edges, int64_t channels,
                         std::initializer_list<const void*> other_arrays) {
  if (edges.width % 4 || edges.width > kRowWidth || channels % 4) {
    throw std::invalid_argument(
        "On the GPU, H and S must be multiples of 4 and H at most 64, got H = " +
        std::to_string(edges.width) + " and S = " + std::to_string(channels) + ".");
  }
  uintptr_t addresses = BitCast<uintptr_t>(edges.ends) | BitCast<uintptr_t>(edges.centers);
  for (const void* array : other_arrays) addresses |= BitCast<uintptr_t>(array);
  if (addresses % sizeof(Quad)) throw std::invalid_argument("Arrays must be aligned to 16 bytes.");
}

}  // namespace pointmtl
