#pragma once

#include "common/device.h"

namespace pointmtl {

constexpr int kMaxBranches = 8;

// Centring removes any constant, so Gram entries are taken relative to their typical value on
// standardised data, 1 / e. The sums then lose little to cancellation.
constexpr float kTypicalEntry = 0.36787944f;

// J branches of the same n points. A branch's Gram matrix is exp(-|a - b|^2 / (2 D)).
struct Branches {
  int64_t batch, count, num_points, channels;  // 1 <= J <= kMaxBranches; n >= 2; D >= 1.
  const float* x;                              // [B, J, n, D]

  POINTMTL_INLINE float exponent_scale() const { return -0.5f / channels; }
  POINTMTL_INLINE double normaliser() const { return (num_points - 1.0) * (num_points - 1.0); }
};

// The biased HSIC of every pair of branches: the sum of the product of their double-centred Gram
// matrices, over (n - 1)^2. No Gram matrix is stored, and sums are repeatable bit for bit.
struct Hsic {
  Branches branches;
  float* hsic;  // [B, J, J]
  // [B, J, n]. The centred entry (a, b) is entry - kTypicalEntry - offsets[a] - offsets[b].
  float* offsets;

  // The HSIC of a pair, from statistics of its uncentred matrices: the sum of their product, the
  // dot product of their row means, and the product of their overall means.
  POINTMTL_INLINE float FromSums(double product, double row_means, double overall_means) const {
    const double n = branches.num_points;
    return (product - 2 * n * row_means + n * n * overall_means) / branches.normaliser();
  }

  template <Isa>
  void RunOnCpu(const Threads& threads) const;
  size_t GpuWorkspaceBytes(bool deterministic) const;
  void RunOnGpu(const Gpu& gpu) const;
};

// The gradient of the sum of `upstream * hsic`. With G the Gram matrices and G' the centred ones:
//
//   pull[i](a, b) = G[i](a, b) * the sum over j of Mixing(i, j) * G'[j](a, b)
//   gradient[i](a) = the sum over b of pull[i](a, b) * (x[i](b) - x[i](a))
struct HsicGradient {
  Branches branches;
  const float* offsets;   // [B, J, n], from Hsic.
  const float* upstream;  // [B, J, J]
  float* gradient;        // [B, J, n, D]

  POINTMTL_INLINE float Mixing(int64_t b, int i, int j) const {
    const int64_t count = branches.count;
    const float* matrix = upstream + b * count * count;
    return (matrix[i * count + j] + matrix[j * count + i]) * 2 /
           (branches.channels * branches.normaliser());
  }

  template <Isa>
  void RunOnCpu(const Threads& threads) const;
  size_t GpuWorkspaceBytes(bool deterministic) const;
  void RunOnGpu(const Gpu& gpu) const;
};

}  // namespace pointmtl
