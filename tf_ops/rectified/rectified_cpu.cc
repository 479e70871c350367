#include <algorithm>
#include <type_traits>

#include "common/simd.h"
#include "rectified/rectified.h"

namespace pointmtl {
namespace {

constexpr int64_t kValuesPerTask = 1 << 17;

// Calls visit(center, first_point) for every centre, on all threads.
template <typename Visit>
void ForEachCenter(const Threads& threads, const Edges& edges, Visit visit) {
  const int64_t grain = DivideUp(kValuesPerTask, edges.k * edges.width);
  threads.ForEachRange(edges.num_clouds() * edges.num_centers, grain, [&](int64_t from, int64_t to) {
    for (int64_t center = from; center < to; ++center) {
      visit(center, center / edges.num_centers * edges.num_points);
    }
  });
}

template <typename T>
POINTMTL_INLINE T Read(const void* from) {
  T value;
  __builtin_memcpy(&value, from, sizeof(T));
  return value;
}

template <typename T>
POINTMTL_INLINE void Write(void* to, T value) {
  __builtin_memcpy(to, &value, sizeof(T));
}

// Calls visit(h, zero) on whole vectors of channels, then on the single ones left; `zero` is a
// Floats or a float.
template <typename Visit>
POINTMTL_INLINE void ForEachRun(int64_t width, Visit visit) {
  int64_t h = 0;
  for (; h + kLanes <= width; h += kLanes) visit(h, Floats{});
  for (; h < width; ++h) visit(h, 0.0f);
}

// `value`, times the slope where `edge` is not positive.
template <typename T>
POINTMTL_INLINE T Leaked(T value, T edge, float slope) {
  return edge > 0 ? value : value * slope;
}

}  // namespace

template <>
void EdgeScores::RunOnCpu<kIsa>(const Threads& threads) const {
  const Edges edges = rectified.edges;
  const float slope = *rectified.slope;
  const int64_t width = edges.width;
  ForEachCenter(threads, edges, [&](int64_t center, int64_t first_point) {
    const float *start = edges.centers + center * width, *own = probe + center * width;
    for (int64_t i = 0; i < edges.k; ++i) {
      const float* end = edges.ends + (first_point + edges.Neighbor(center, i)) * width;
      std::pair<Floats, float> sums{};
      ForEachRun(width, [&](int64_t h, auto zero) {
        using T = decltype(zero);
        const T edge = Read<T>(end + h) - Read<T>(start + h);
        std::get<T>(sums) += Leaked(edge, edge, slope) * Read<T>(own + h);
      });
      scores[center * edges.k + i] = Sum(sums.first) + sums.second;
    }
  });
}

template <>
void EdgePool::RunOnCpu<kIsa>(const Threads& threads) const {
  const Edges edges = rectified.edges;
  const float slope = *rectified.slope;
  const int64_t width = edges.width;
  ForEachCenter(threads, edges, [&](int64_t center, int64_t first_point) {
    ForEachRun(width, [&](int64_t h, auto sum) {
      using T = decltype(sum);
      const float* ends = edges.ends + first_point * width + h;
      const T start = Read<T>(edges.centers + center * width + h);
      for (int64_t i = 0; i < edges.k; ++i) {
        const T edge = Read<T>(ends + edges.Neighbor(center, i) * width) - start;
        sum += Leaked(edge, edge, slope) * weights[center * edges.k + i];
      }
      Write(pooled + center * width + h, sum);
    });
  });
}

template <>
void EdgeSpread::RunOnCpu<kIsa>(const Threads& threads) const {
  const Edges edges = rectified.edges;
  const float slope = *rectified.slope;
  const int64_t width = edges.width, n = edges.num_points, m = edges.num_centers;
  threads.ForEach(edges.num_clouds(), [&](int64_t cloud) {
    std::fill_n(to_ends + cloud * n * width, n * width, 0.0f);
    for (int64_t center = cloud * m; center < (cloud + 1) * m; ++center) {
      ForEachRun(width, [&](int64_t h, auto sum) {
        using T = decltype(sum);
        const int64_t own = center * width + h;
        const T start = Read<T>(edges.centers + own), direction = Read<T>(probe + own);
        for (int64_t i = 0; i < edges.k; ++i) {
          const int64_t at = (cloud * n + edges.Neighbor(center, i)) * width + h;
          const T term = Leaked<T>(direction * weights[center * edges.k + i],
                                   Read<T>(edges.ends + at) - start, slope);
          Write(to_ends + at, Read<T>(to_ends + at) + term);
          sum -= term;
        }
        Write(to_centers + own, sum);
      });
    }
  });
}

template <>
void LargestEnd::RunOnCpu<kIsa>(const Threads& threads) const {
  const int64_t width = edges.width;
  ForEachCenter(threads, edges, [&](int64_t center, int64_t first_point) {
    ForEachRun(width, [&](int64_t h, auto zero) {
      using T = decltype(zero);
      using Rows = std::conditional_t<std::is_same_v<T, float>, int32_t, Ints>;
      const float* ends = edges.ends + first_point * width + h;
      Rows best = Rows{} + edges.Neighbor(center, 0);
      T largest = Read<T>(ends + edges.Neighbor(center, 0) * width);
      for (int64_t i = 1; i < edges.k; ++i) {
        const int32_t row = edges.Neighbor(center, i);
        const T end = Read<T>(ends + row * width);
        best = end > largest ? Rows{} + row : best;
        largest = end > largest ? end : largest;
      }
      Write(rows + center * width + h, best);
    });
  });
}

}  // namespace pointmtl
