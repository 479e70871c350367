// Products of 64 x 64 weights with a few rows in shared memory, on any card.
#pragma once

#include "attend/quads.cuh"

namespace pointmtl {

constexpr int kWarps = 4, kThreads = kWarps * kWarpSize;  // Of a block that takes products.

__device__ __forceinline__ int Half() { return Lane() / kQuadsPerRow; }

// Rows of 64 channels. Each row's quads are permuted so that no product meets a bank conflict.
template <int kRows>
struct Rows {
  Quad quads[kRows][kQuadsPerRow];

  __device__ Quad& at(int row, int quad) { return quads[row][quad ^ (row & 6) ^ (row & 1) << 2]; }

  // This lane's quad of the i-th row of its half warp.
  __device__ Quad& own(int i) { return at(2 * i + Half(), Lane() % kQuadsPerRow); }
};

// Tf32Products has the same members.
struct PlainProducts {
  static constexpr bool kPortable = true;

  // What to store for a factor.
  __device__ static Quad Round(Quad quad) { return quad; }

  // A 64 x 64 matrix.
  class Weights {
   public:
    // The whole block stores weight(input, output) for every pair of channels.
    template <typename Weight>
    __device__ void Fill(Weight weight) {
      for (int i = threadIdx.x; i < kRowWidth * kQuadsPerRow; i += kThreads) {
        const int input = i / kQuadsPerRow, quad = i % kQuadsPerRow;
        quads_[input][quad] = QuadOf([&](int c) { return weight(input, 4 * quad + c); });
      }
    }

    // One warp multiplies each row of `input` by the matrix. `output` may be `input`.
    template <int kRows>
    __device__ void Apply(Rows<kRows>& input, Rows<kRows>& output) const {
      Quad sums[kRows / 2] = {};
      __syncwarp();
#pragma unroll 4
      for (int quad = 0; quad < kQuadsPerRow; ++quad) {
#pragma unroll
        for (int i = 0; i < kRows / 2; ++i) {
          const Quad factors = input.at(2 * i + Half(), quad);
#pragma unroll
          for (int c = 0; c < 4; ++c) {
            const Quad weights = quads_[4 * quad + c][Lane() % kQuadsPerRow];
            sums[i] = sums[i] + Splat(factors[c]) * weights;
          }
        }
      }
      __syncwarp();
#pragma unroll
      for (int i = 0; i < kRows / 2; ++i) output.own(i) = sums[i];
    }

   private:
    Quad quads_[kRowWidth][kQuadsPerRow];
  };

  // The 64 x 64 sum over rows of the outer product of two rows, shared out over the block.
  class OuterProducts {
   public:
    template <int kRows>
    __device__ void Add(Rows<kRows>& left, Rows<kRows>& right) {
      const int first_quad = threadIdx.x / kQuadsPerRow * 2;
#pragma unroll 2
      for (int row = 0; row < kRows; ++row) {
        const Quad lefts[] = {left.at(row, first_quad), left.at(row, first_quad + 1)};
        const Quad rights = right.at(row, Lane() % kQuadsPerRow);
#pragma unroll
        for (int i = 0; i < 8; ++i) sums_[i] = sums_[i] + Splat(lefts[i / 4][i % 4]) * rights;
      }
    }

    // Calls visit(left channel, first of four right channels, sums) for this lane's share.
    template <typename Visit>
    __device__ void ForEachQuad(Visit visit) const {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        visit(threadIdx.x / kQuadsPerRow * 8 + i, Lane() % kQuadsPerRow * 4, sums_[i]);
      }
    }

   private:
    Quad sums_[8] = {};
  };
};

}  // namespace pointmtl
