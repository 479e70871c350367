// The exponential of a vector.
#pragma once

#include <initializer_list>

#include "common/simd.h"

namespace pointmtl {
inline namespace POINTMTL_ISA {

// exp(x) for x up to about 0, as 2^whole times a Taylor series in the remainder.
POINTMTL_INLINE Floats Exp(Floats x) {
  constexpr float kRounder = 0x1.8p23f;  // Adding it leaves the nearest integer in the last bits.
  x = x < -80.0f ? Splat<Floats>(-80.0f) : x;
  const Floats rounded = x * 1.44269504f + kRounder;
  const Floats rest = x - (rounded - kRounder) * 0.69314718f;
  Floats series = Splat<Floats>(1.0f / 720);
  for (const float term : {1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f}) {
    series = MultiplyAdd(series, rest, Splat<Floats>(term));
  }
  return series * BitCast<Floats>(((BitCast<Ints>(rounded) + 127) & 0xff) << 23);
}

}  // namespace POINTMTL_ISA
}  // namespace pointmtl
