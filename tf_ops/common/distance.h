// The one rule for distances and ties, which makes every device return the same indices.
//
// A squared distance is the sum of squared differences in channel order, with every step rounded
// to float32: nothing is fused. Coordinates are first clamped to +-1e15, NaN to +1e15, so that
// every distance is finite. Of two points at the same distance the lower index wins.
#pragma once

#include "common/device.h"

namespace pointmtl {

constexpr float kCoordinateLimit = 1e15f;

POINTMTL_INLINE float Bounded(float value) {
#ifdef __CUDA_ARCH__
  return fmaxf(fminf(value, kCoordinateLimit), -kCoordinateLimit);
#else
  value = value < kCoordinateLimit ? value : kCoordinateLimit;
  return value > -kCoordinateLimit ? value : -kCoordinateLimit;
#endif
}

// For floats and vectors of floats. Host code is compiled with contraction off.
template <typename T>
POINTMTL_INLINE T Square(T value) {
#ifdef __CUDA_ARCH__
  return __fmul_rn(value, value);
#else
  return value * value;
#endif
}

template <typename T>
POINTMTL_INLINE T SquaredLength(T x, T y, T z) {
  return Square(x) + Square(y) + Square(z);
}

// How far `value` lies outside an interval. Rounding is monotonic, so a distance built from gaps
// never exceeds the rounded distance to a point in the box, and pruning by it is exact.
template <typename T>
POINTMTL_INLINE T Gap(T low, T high, float value) {
  const T below = low - value, above = value - high;
#ifdef __CUDA_ARCH__
  return fmaxf(fmaxf(below, above), 0.0f);
#else
  const T gap = below > above ? below : above;
  return gap > T{} ? gap : T{};
#endif
}

struct alignas(16) Point {
  float x, y, z;
  int32_t index;
};

// Reads a point of one to three channels. The missing ones are zero, which changes no distance.
POINTMTL_INLINE Point LoadPoint(const float* cloud, int32_t index, int channels = 3) {
  const float* row = cloud + int64_t{index} * channels;
  return {Bounded(row[0]), channels > 1 ? Bounded(row[1]) : 0.0f,
          channels > 2 ? Bounded(row[2]) : 0.0f, index};
}

// A squared distance and an index, packed so that integer order is the order of neighbours.
using Key = uint64_t;

POINTMTL_INLINE Key MakeKey(float squared_distance, int32_t index) {
  return Key{BitCast<uint32_t>(squared_distance)} << 32 | static_cast<uint32_t>(index);
}

POINTMTL_INLINE float DistanceOf(Key key) {
  return BitCast<float>(static_cast<uint32_t>(key >> 32));
}

POINTMTL_INLINE int32_t IndexOf(Key key) { return static_cast<int32_t>(key); }

// After every neighbour: the largest finite distance and the largest index.
constexpr Key kNoNeighbor = 0x7f7fffff7fffffff;

}  // namespace pointmtl
