// Atomic sums of consecutive floats.
#pragma once

#include "common/gpu.cuh"

namespace pointmtl {

// Adds terms[c] to sums[c]. Four terms need `sums` aligned to 16, and are one access on sm_90.
template <int kPack>
__device__ __forceinline__ void AtomicAdd(float* sums, const float (&terms)[kPack], bool portable) {
#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1202
  if constexpr (kPack == 4) {
    if (!portable) {
      atomicAdd(reinterpret_cast<float4*>(sums), {terms[0], terms[1], terms[2], terms[3]});
      return;
    }
  }
#endif
  for (int c = 0; c < kPack; ++c) atomicAdd(sums + c, terms[c]);
}

inline void RequireAtomics(const Gpu& gpu) {
  if (!gpu.deterministic) return;
  throw std::invalid_argument(
      "The GPU gradients of edge attention are not deterministic. "
      "Enable op determinism before the function is traced.");
}

}  // namespace pointmtl
