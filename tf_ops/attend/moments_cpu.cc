#include <algorithm>
#include <vector>

#include "attend/attend.h"
#include "common/simd.h"

namespace pointmtl {
namespace {

constexpr int64_t kEdgesPerTask = 2048;  // Few enough to sum in single precision.

// Calls visit(center, point) for the edges of centres `begin` to `end`.
template <typename Visit>
void ForEachEdge(const Edges edges, int64_t begin, int64_t end, Visit visit) {
  for (int64_t center = begin; center < end; ++center) {
    const int64_t first_point = center / edges.num_centers * edges.num_points;
    for (int64_t i = 0; i < edges.k; ++i) visit(center, first_point + edges.Neighbor(center, i));
  }
}

}  // namespace

template <>
void EdgeMoments::RunOnCpu<kIsa>(const Threads& threads) const {
  const int64_t width = edges.width, count = edges.centers_per_branch();
  const int64_t grain = DivideUp(kEdgesPerTask, edges.k), num_parts = DivideUp(count, grain);
  std::vector<std::vector<float>> parts(edges.branches * num_parts);
  threads.ForEach(parts.size(), [&](int64_t task) {
    const int64_t first = task / num_parts * count, begin = first + task % num_parts * grain;
    parts[task].resize(2 * width);
    float *sums = parts[task].data(), *squares = sums + width;
    ForEachEdge(
        edges, begin, Min(begin + grain, first + count), [&](int64_t center, int64_t point) {
          const float *end = edges.ends + point * width, *start = edges.centers + center * width;
          for (int64_t h = 0; h < width; ++h) {
            const float edge = end[h] - start[h];
            sums[h] += edge;
            squares[h] += edge * edge;
          }
        });
  });
  for (int64_t j = 0; j < edges.branches; ++j) {
    for (int64_t h = 0; h < width; ++h) {
      double sum = 0, squares = 0;
      for (int64_t task = j * num_parts; task < (j + 1) * num_parts; ++task) {
        sum += parts[task][h];
        squares += parts[task][width + h];
      }
      mean[j * width + h] = sum / edges.edges_per_branch();
      square[j * width + h] = squares / edges.edges_per_branch();
    }
  }
}

template <>
void EdgeMomentsGradient::RunOnCpu<kIsa>(const Threads& threads) const {
  const int64_t width = edges.width, n = edges.num_points, m = edges.num_centers;
  const float share = 1.0f / Max<int64_t>(edges.edges_per_branch(), 1);
  threads.ForEach(edges.num_clouds(), [&](int64_t cloud) {
    std::fill_n(to_ends + cloud * n * width, n * width, 0.0f);
    std::fill_n(to_centers + cloud * m * width, m * width, 0.0f);
    const float* to_mean = mean_upstream + cloud / edges.batch * width;
    const float* to_square = square_upstream + cloud / edges.batch * width;
    ForEachEdge(edges, cloud * m, (cloud + 1) * m, [&, share](int64_t center, int64_t point) {
      const float *end = edges.ends + point * width, *start = edges.centers + center * width;
      float* __restrict to_end = to_ends + point * width;
      float* __restrict to_start = to_centers + center * width;
      for (int64_t h = 0; h < width; ++h) {
        const float to_edge = share * (to_mean[h] + 2 * to_square[h] * (end[h] - start[h]));
        to_end[h] += to_edge;
        to_start[h] -= to_edge;
      }
    });
  });
}

}  // namespace pointmtl
