// The element types of features, and the rules for indices and weights that refer to them.
#pragma once

#include <cmath>

#include "common/device.h"

namespace pointmtl {

enum class DType { kFloat32, kFloat16, kBfloat16, kInt32 };

constexpr int ByteWidth(DType type) {
  return type == DType::kFloat16 || type == DType::kBfloat16 ? 2 : 4;
}

struct Float16 {
  uint16_t bits;
};

struct Bfloat16 {
  uint16_t bits;
};

// Calls `visit` with a value of the C++ type that stores a floating-point `type`.
template <typename Visit>
void WithFloatType(DType type, Visit visit) {
  if (type == DType::kFloat16) return visit(Float16{});
  if (type == DType::kBfloat16) return visit(Bfloat16{});
  visit(float{});
}

POINTMTL_INLINE float Widen(float value) { return value; }

POINTMTL_INLINE float Widen(Bfloat16 value) { return BitCast<float>(uint32_t{value.bits} << 16); }

POINTMTL_INLINE float Widen(Float16 value) {
#ifdef __CUDA_ARCH__
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
#else
  const uint32_t sign = (value.bits & 0x8000u) << 16, rest = value.bits & 0x7fffu;
  const uint32_t subnormal = BitCast<uint32_t>(static_cast<int32_t>(rest) * 0x1p-24f);
  const uint32_t normal = (rest << 13) + (rest >= 0x7c00u ? 0x70000000u : 0x38000000u);
  return BitCast<float>(sign | (rest < 0x400u ? subnormal : normal));
#endif
}

// Drops the lowest `count` bits, rounding to nearest and ties to even.
POINTMTL_INLINE uint32_t RoundOffBits(uint32_t bits, int count) {
  return (bits + (1u << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

POINTMTL_INLINE void Narrow(float value, float* out) { *out = value; }

POINTMTL_INLINE void Narrow(float value, Bfloat16* out) {
  out->bits = value != value ? 0x7fc0u : RoundOffBits(BitCast<uint32_t>(value), 16);
}

POINTMTL_INLINE void Narrow(float value, Float16* out) {
#ifdef __CUDA_ARCH__
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(out->bits) : "f"(value));
#else
  const float size = std::fabs(value);
  // Floats near 0.5 are spaced like subnormal halves, so the addition does the rounding.
  const uint32_t rest = size < 0x1p-14f   ? BitCast<uint32_t>(size + 0.5f) & 0x7ffu
                        : size < 65520.0f ? RoundOffBits(BitCast<uint32_t>(size) - 0x38000000u, 13)
                        : size == size    ? 0x7c00u
                                          : 0x7e00u;
  out->bits = (BitCast<uint32_t>(value) >> 16 & 0x8000u) | rest;
#endif
}

// Kernels clamp indices into the cloud, as XLA's gather does, so that none strays.
POINTMTL_INLINE int32_t ClampIndex(int32_t index, int32_t num_points) {
  return index < 0 ? 0 : index < num_points ? index : num_points - 1;
}

// 1 / max(distance, 1e-8).
POINTMTL_INLINE float InverseDistance(float squared_distance) {
  const float floored = squared_distance < 1e-16f ? 1e-16f : squared_distance;
#ifdef __CUDA_ARCH__
  return rsqrtf(floored);
#else
  return 1.0f / std::sqrt(floored);
#endif
}

// The factor that makes the inverse distances of one query's `k` neighbours sum to one.
POINTMTL_INLINE float WeightScale(const float* squared_distances, int k) {
  float total = 0.0f;
  for (int i = 0; i < k; ++i) total += InverseDistance(squared_distances[i]);
#ifdef __CUDA_ARCH__
  return __fdividef(1.0f, total);
#else
  return 1.0f / total;
#endif
}

}  // namespace pointmtl
