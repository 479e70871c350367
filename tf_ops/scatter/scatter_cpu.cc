#include <algorithm>

#include "common/simd.h"
#include "scatter/scatter.h"

namespace pointmtl {
namespace {

// Sums into points `begin` to `end` of cloud b. Edges are taken in order, so the result does not
// depend on how the points are shared among threads.
template <typename T>
void SumInto(const ScatterAdd op, int64_t b, int64_t begin, int64_t end) {
  float* cloud = op.sums + b * op.num_points * op.channels;
  std::fill(cloud + begin * op.channels, cloud + end * op.channels, 0.0f);
  for (int64_t row = b * op.num_rows; row < (b + 1) * op.num_rows; ++row) {
    const T* values = static_cast<const T*>(op.rows) + row * op.channels;
    for (int64_t edge = row * op.k; edge < (row + 1) * op.k; ++edge) {
      const int32_t point = ClampIndex(op.indices[edge], op.num_points);
      if (point < begin || point >= end) continue;
      const float weight = op.Weight(row, edge);
      float* sums = cloud + point * op.channels;
      for (int64_t c = 0; c < op.channels; ++c) sums[c] += weight * Widen(values[c]);
    }
  }
}

}  // namespace

template <>
void ScatterAdd::RunOnCpu<kIsa>(const Threads& threads) const {
  const int64_t num_parts = DivideUp(threads.count(), batch);
  WithFloatType(type, [&](auto zero) {
    threads.ForEach(batch * num_parts, [&](int64_t task) {
      const int64_t part = task % num_parts;
      SumInto<decltype(zero)>(*this, task / num_parts, num_points * part / num_parts,
                              num_points * (part + 1) / num_parts);
    });
  });
}

}  // namespace pointmtl
