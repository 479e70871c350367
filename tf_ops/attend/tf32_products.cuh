// The products of products.cuh in TF32, for sm_80 and later.
//
// In an m16n8k8 product, lane 4g + t holds rows g and g + 8 of the left operand, column g of the
// right one, and steps t and t + 4 of their common axis; of the result it holds rows g and g + 8,
// columns 2t and 2t + 1. Channels are assigned to those places so that every access is a quad.
#pragma once

#include "attend/products.cuh"

namespace pointmtl {

struct Tf32Products {
  static constexpr bool kPortable = false;
  static constexpr int kTileRows = 8;

  __device__ static Quad Round(Quad quad) {
    return QuadOf([&](int c) {
      uint32_t bits = 0;
#if __CUDA_ARCH__ >= 800
      asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(quad[c]));
#endif
      return __uint_as_float(bits);
    });
  }

  __device__ static void MultiplyAdd(Quad left, float right0, float right1, Quad& sums) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(__float_as_uint(left[0])), "r"(__float_as_uint(left[1])),
          "r"(__float_as_uint(left[2])), "r"(__float_as_uint(left[3])),
          "r"(__float_as_uint(right0)), "r"(__float_as_uint(right1)));
#endif
  }

  // Stored in the order in which lanes read it.
  class Weights {
   public:
    template <typename Weight>
    __device__ void Fill(Weight weight) {
      const int g = Lane() / 4, t = Lane() % 4;
#pragma unroll
      for (int first = 0; first < kSteps * kBands; first += kWarps) {
        const int step = (first + Warp()) / kBands, band = (first + Warp()) % kBands;
        const int input = step / 2 * 16 + 4 * t + step % 2 * 2;
        const int output = band / 2 * 32 + 4 * g + band % 2 * 2;
        quads_[step][band][Lane()] =
            Round(QuadOf([&](int c) { return weight(input + c / 2, output + c % 2); }));
      }
    }

    template <int kRows>
    __device__ void Apply(Rows<kRows>& input, Rows<kRows>& output) const {
      constexpr int kTiles = kRows / kTileRows;
      const int g = Lane() / 4, t = Lane() % 4;
      Quad sums[kTiles][kBands] = {};
      __syncwarp();
#pragma unroll
      for (int pair = 0; pair < kSteps / 2; ++pair) {
        Quad rows[kTiles];
#pragma unroll
        for (int tile = 0; tile < kTiles; ++tile) {
          rows[tile] = input.at(tile * kTileRows + g, 4 * pair + t);
        }
#pragma unroll
        for (int i = 0; i < 2 * kBands; ++i) {
          const int odd = i / kBands, band = i % kBands;
          const Quad weights = quads_[2 * pair + odd][band][Lane()];
#pragma unroll
          for (int tile = 0; tile < kTiles; ++tile) {
            MultiplyAdd(weights, rows[tile][2 * odd], rows[tile][2 * odd + 1], sums[tile][band]);
          }
        }
      }
      __syncwarp();
#pragma unroll
      for (int i = 0; i < 4 * kTiles; ++i) {
        const int tile = i / 4, half = i / 2 % 2, odd = i % 2;
        output.at(tile * kTileRows + 2 * t + odd, 8 * half + g) =
            QuadOf([&](int c) { return sums[tile][2 * half + c / 2][c % 2 * 2 + odd]; });
      }
      __syncwarp();
    }

   private:
    static constexpr int kSteps = kRowWidth / 8, kBands = kRowWidth / 16;

    Quad quads_[kSteps][kBands][kWarpSize];
  };

  // Each warp holds a quarter.
  class OuterProducts {
   public:
    template <int kRows>
    __device__ void Add(Rows<kRows>& left, Rows<kRows>& right) {
      const int g = Lane() / 4, t = Lane() % 4;
#pragma unroll
      for (int tile = 0; tile < kRows / kTileRows; ++tile) {
        const int row = tile * kTileRows + 2 * t;
        const Quad lefts[] = {left.at(row, Warp() / 2 * 8 + g),
                              left.at(row + 1, Warp() / 2 * 8 + g)};
        const Quad even = right.at(row, Warp() % 2 * 8 + g);
        const Quad odd = right.at(row + 1, Warp() % 2 * 8 + g);
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          const int band = i / 4, column = i % 4;
          MultiplyAdd(QuadOf([&](int c) { return lefts[c / 2][2 * band + c % 2]; }), even[column],
                      odd[column], sums_[band][column]);
        }
      }
    }

    template <typename Visit>
    __device__ void ForEachQuad(Visit visit) const {
      const int g = Lane() / 4, t = Lane() % 4;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        visit(Warp() / 2 * 32 + 4 * g + i / 2, Warp() % 2 * 32 + 8 * t + i % 2 * 4,
              QuadOf([&](int c) { return sums_[i / 4][c][i % 4]; }));
      }
    }

   private:
    Quad sums_[2][4] = {};
  };
};

}  // namespace pointmtl
