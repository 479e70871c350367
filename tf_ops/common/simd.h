// Vectors of the widest type that the instruction set being compiled offers.
//
// Code that depends on the width belongs in the inline namespace POINTMTL_ISA or in an unnamed
// one, so that the linker never mistakes one instruction set's copy for another's.
#pragma once

#include "common/device.h"

#if defined(__SSE2__)
#include <immintrin.h>
#endif

#ifdef POINTMTL_AVX2_VARIANT
#define POINTMTL_ISA avx2
#else
#define POINTMTL_ISA baseline
#endif

namespace pointmtl {
inline namespace POINTMTL_ISA {

#ifdef POINTMTL_AVX2_VARIANT
constexpr Isa kIsa = Isa::kAvx2;
constexpr int kLanes = 8;
#else
constexpr Isa kIsa = Isa::kBaseline;
constexpr int kLanes = 4;
#endif

typedef float Floats __attribute__((vector_size(4 * kLanes)));
typedef int32_t Ints __attribute__((vector_size(4 * kLanes)));
typedef double Doubles __attribute__((vector_size(4 * kLanes)));

// Wraps a vector for standard containers, which would drop its alignment.
template <typename Vector>
struct alignas(sizeof(Vector)) Aligned {
  Vector lanes;
};

template <typename T>
POINTMTL_INLINE T Min(T a, T b) {
  return a < b ? a : b;
}

template <typename T>
POINTMTL_INLINE T Max(T a, T b) {
  return a > b ? a : b;
}

template <typename Vector, typename Scalar>
POINTMTL_INLINE Vector Splat(Scalar value) {
  return value - Vector{};
}

// a * b + c, fused where the instruction set can: not for distances that decide an index.
POINTMTL_INLINE Floats MultiplyAdd(Floats a, Floats b, Floats c) {
#ifdef POINTMTL_AVX2_VARIANT
  return _mm256_fmadd_ps(a, b, c);
#else
  return a * b + c;
#endif
}

POINTMTL_INLINE Ints LaneNumbers() {
  Ints numbers{};
  for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = lane;
  return numbers;
}

// One bit per lane of a comparison's result.
POINTMTL_INLINE uint32_t LaneMask(Ints comparison) {
#if defined(POINTMTL_AVX2_VARIANT)
  return _mm256_movemask_ps(BitCast<Floats>(comparison));
#elif defined(__SSE2__)
  return _mm_movemask_ps(BitCast<Floats>(comparison));
#else
  const Ints bits = comparison & Ints{1, 2, 4, 8};
  return bits[0] | bits[1] | bits[2] | bits[3];
#endif
}

// Lane i of the result is lane `from[i]` of `vector`, for constant `from`.
template <typename Vector, typename Lanes>
POINTMTL_INLINE Vector Permute(Vector vector, Lanes from) {
#ifdef __clang__
  Vector result;
  for (size_t i = 0; i < sizeof(vector) / sizeof(vector[0]); ++i) result[i] = vector[from[i]];
  return result;
#else
  return __builtin_shuffle(vector, from);
#endif
}

// Combines all lanes, and leaves the result in every lane.
template <typename Vector, typename Combine>
POINTMTL_INLINE Vector Across(Vector vector, Combine combine) {
  if constexpr (kLanes == 8) vector = combine(vector, Permute(vector, LaneNumbers() ^ 4));
  vector = combine(vector, Permute(vector, LaneNumbers() ^ 2));
  return combine(vector, Permute(vector, LaneNumbers() ^ 1));
}

template <typename Vector>
POINTMTL_INLINE Vector MinAcross(Vector vector) {
  return Across(vector, [](Vector a, Vector b) { return Min(a, b); });
}

template <typename Vector>
POINTMTL_INLINE Vector MaxAcross(Vector vector) {
  return Across(vector, [](Vector a, Vector b) { return Max(a, b); });
}

POINTMTL_INLINE float Sum(Floats vector) {
  return Across(vector, [](Floats a, Floats b) { return a + b; })[0];
}

}  // namespace POINTMTL_ISA
}  // namespace pointmtl
