// Small matrices of vectors on the CPU, and their products.
#pragma once

#include <cstring>
#include <vector>

#include "common/simd.h"

namespace pointmtl {
inline namespace POINTMTL_ISA {

// Vector v of a row of `width` floats, with zeros after the row's end.
POINTMTL_INLINE Floats LoadVector(const float* row, int64_t v, int64_t width) {
  if (__builtin_expect((v + 1) * kLanes <= width, 1)) {
    Floats whole;
    std::memcpy(&whole, row + v * kLanes, sizeof(whole));
    return whole;
  }
  Floats part{};
  for (int64_t c = v * kLanes; c < width; ++c) part[c % kLanes] = row[c];
  return part;
}

POINTMTL_INLINE void StoreVector(float* row, int64_t v, int64_t width, Floats vector) {
  if (__builtin_expect((v + 1) * kLanes <= width, 1)) {
    std::memcpy(row + v * kLanes, &vector, sizeof(vector));
    return;
  }
  for (int64_t c = v * kLanes; c < width; ++c) row[c] = vector[c % kLanes];
}

POINTMTL_INLINE void AddVector(float* row, int64_t v, int64_t width, Floats vector) {
  StoreVector(row, v, width, LoadVector(row, v, width) + vector);
}

// Starts as zeros, and is padded to whole tiles.
class Matrix {
 public:
  static constexpr int kTileRows = 4, kTileVectors = 2;

  Matrix(int64_t rows, int64_t columns)
      : stride_(RoundUp(DivideUp(columns, kLanes), kTileVectors)),
        vectors_(RoundUp(rows, kTileRows) * stride_) {}

  Floats* row(int64_t r) { return &vectors_[r * stride_].lanes; }
  const Floats* row(int64_t r) const { return &vectors_[r * stride_].lanes; }
  float* floats(int64_t r) { return reinterpret_cast<float*>(row(r)); }
  const float* floats(int64_t r) const { return reinterpret_cast<const float*>(row(r)); }

  // Sets the first `rows` rows to left @ right, summing over the first `depth` rows of `right`.
  void SetProduct(const Matrix& left, const Matrix& right, int64_t rows, int64_t depth) {
    Multiply<false>(left.floats(0), left.stride_ * kLanes, 1, right, rows, depth);
  }

  // Likewise adds transpose(left) @ right.
  void AddTransposedProduct(const Matrix& left, const Matrix& right, int64_t rows, int64_t depth) {
    Multiply<true>(left.floats(0), 1, left.stride_ * kLanes, right, rows, depth);
  }

 private:
  template <bool kAdd>
  POINTMTL_INLINE void Multiply(const float* left, int64_t row_step, int64_t depth_step,
                                const Matrix& right, int64_t rows, int64_t depth) {
    for (int64_t first_vector = 0; first_vector < stride_; first_vector += kTileVectors) {
      for (int64_t first_row = 0; first_row < rows; first_row += kTileRows) {
        Floats sums[kTileRows][kTileVectors] = {};
        for (int64_t d = 0; d < depth; ++d) {
          const Floats* factors = right.row(d) + first_vector;
          for (int r = 0; r < kTileRows; ++r) {
            const Floats factor = Splat<Floats>(left[(first_row + r) * row_step + d * depth_step]);
            for (int v = 0; v < kTileVectors; ++v) {
              sums[r][v] = MultiplyAdd(factor, factors[v], sums[r][v]);
            }
          }
        }
        for (int r = 0; r < kTileRows; ++r) {
          Floats* results = row(first_row + r) + first_vector;
          for (int v = 0; v < kTileVectors; ++v) {
            results[v] = kAdd ? results[v] + sums[r][v] : sums[r][v];
          }
        }
      }
    }
  }

  int64_t stride_;
  std::vector<Aligned<Floats>> vectors_;
};

}  // namespace POINTMTL_ISA
}  // namespace pointmtl
