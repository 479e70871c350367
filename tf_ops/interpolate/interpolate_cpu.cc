#include <algorithm>
#include <vector>

#include "common/simd.h"
#include "interpolate/interpolate.h"

namespace pointmtl {
namespace {

constexpr int64_t kValuesPerTask = 1 << 16;

template <typename T>
void InterpolateQueries(const Interpolate op, int64_t begin, int64_t end) {
  std::vector<float> sums(op.channels);
  for (int64_t query = begin; query < end; ++query) {
    const int64_t first_point = query / op.num_queries * op.num_points;
    const float scale = WeightScale(op.squared_distances + query * op.k, op.k);
    std::fill(sums.begin(), sums.end(), 0.0f);
    for (int64_t edge = query * op.k; edge < (query + 1) * op.k; ++edge) {
      const float weight = scale * InverseDistance(op.squared_distances[edge]);
      const int64_t point = first_point + ClampIndex(op.indices[edge], op.num_points);
      const T* row = static_cast<const T*>(op.features) + point * op.channels;
      for (int64_t c = 0; c < op.channels; ++c) sums[c] += weight * Widen(row[c]);
    }
    T* result = static_cast<T*>(op.result) + query * op.channels;
    for (int64_t c = 0; c < op.channels; ++c) Narrow(sums[c], result + c);
  }
}

}  // namespace

template <>
void Interpolate::RunOnCpu<kIsa>(const Threads& threads) const {
  WithFloatType(type, [&](auto zero) {
    threads.ForEachRange(
        batch * num_queries, kValuesPerTask / channels,
        [&](int64_t begin, int64_t end) { InterpolateQueries<decltype(zero)>(*this, begin, end); });
  });
}

}  // namespace pointmtl
