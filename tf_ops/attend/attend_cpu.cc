// Both passes compute the logits of a few whole centres at a time.
#include <algorithm>

#include "attend/attend.h"
#include "attend/matrix.h"
#include "common/exp.h"

namespace pointmtl {
namespace {

constexpr int64_t kEdgesPerTile = 48, kTilesPerTask = 32;

int64_t CentersPerTile(const Edges& edges) { return DivideUp(kEdgesPerTile, edges.k); }

// Each branch's kernel, or its transpose.
std::vector<Matrix> Kernels(const Attention& attention, bool transposed) {
  const int64_t width = attention.edges.width, channels = attention.channels;
  std::vector<Matrix> kernels(attention.edges.branches,
                              transposed ? Matrix(channels, width) : Matrix(width, channels));
  const float* weight = attention.kernel;
  for (Matrix& kernel : kernels) {
    for (int64_t h = 0; h < width; ++h) {
      for (int64_t s = 0; s < channels; ++s) {
        (transposed ? kernel.floats(s)[h] : kernel.floats(h)[s]) = *weight++;
      }
    }
  }
  return kernels;
}

// Consecutive centres of one branch, with a row for each of their edges.
struct Tile {
  Tile(const Attention& attention, int64_t branch, const Matrix& kernel)
      : attention(attention),
        branch(branch),
        kernel(kernel),
        points(CentersPerTile(attention.edges) * attention.edges.k),
        hidden(points.size(), attention.edges.width),
        logits(points.size(), attention.channels) {}

  // Calls visit(first, count) with each tile of the centres from `begin` to `end` computed.
  template <typename Visit>
  void Sweep(int64_t begin, int64_t end, Visit visit) {
    for (int64_t first = begin; first < end; first += CentersPerTile(attention.edges)) {
      const int64_t count = Min(CentersPerTile(attention.edges), end - first);
      Compute(first, count);
      visit(first, count);
    }
  }

  void Compute(int64_t first, int64_t count) {
    const Edges edges = attention.edges;
    const int64_t width = edges.width;
    const float *scale = attention.scale + branch * width,
                *offset = attention.offset + branch * width;
    for (int64_t center = first, row = 0; center < first + count; ++center) {
      const int64_t first_point = center / edges.num_centers * edges.num_points;
      for (int64_t i = 0; i < edges.k; ++i) points[row++] = first_point + edges.Neighbor(center, i);
    }
    for (int64_t center = first, row = 0; center < first + count; ++center, row += edges.k) {
      for (int64_t v = 0; v * kLanes < width; ++v) {
        const Floats start = LoadVector(edges.centers + center * width, v, width);
        const Floats scales = LoadVector(scale, v, width), offsets = LoadVector(offset, v, width);
        for (int64_t r = row; r < row + edges.k; ++r) {
          const Floats end = LoadVector(edges.ends + points[r] * width, v, width);
          const Floats x = (end - start) * scales + offsets;
          hidden.row(r)[v] = x > 0 ? x : Exp(x) - 1;
        }
      }
    }
    logits.SetProduct(hidden, kernel, count * edges.k, width);
  }

  const Attention attention;
  const int64_t branch;
  const Matrix& kernel;
  std::vector<int64_t> points;
  Matrix hidden, logits;
};

// Pools one centre, whose edges start at `first_row` of the tile.
void Pool(const Attend op, const Tile& tile, int64_t center, int64_t first_row) {
  const int64_t channels = op.attention.channels, end_row = first_row + op.attention.edges.k;
  for (int64_t v = 0; v * kLanes < channels; ++v) {
    Floats peak = tile.logits.row(first_row)[v], total{}, weighted{};
    for (int64_t r = first_row; r < end_row; ++r) peak = Max(peak, tile.logits.row(r)[v]);
    for (int64_t r = first_row; r < end_row; ++r) {
      const Floats weight = Exp(tile.logits.row(r)[v] - peak);
      total += weight;
      weighted += weight * LoadVector(op.attention.values + tile.points[r] * channels, v, channels);
    }
    StoreVector(op.pooled + center * channels, v, channels, weighted / total);
    for (int lane = 0; lane < kLanes; ++lane) peak[lane] += std::log(total[lane]);
    StoreVector(op.log_total + center * channels, v, channels, peak);
  }
}

// Adds one centre's gradient to the values, and replaces its logits by the gradient to them.
void ThroughSoftmax(const AttendGradient op, Tile& tile, int64_t center, int64_t first_row) {
  const int64_t channels = op.attention.channels;
  for (int64_t v = 0; v * kLanes < channels; ++v) {
    const Floats pooled = LoadVector(op.pooled + center * channels, v, channels);
    const Floats log_total = LoadVector(op.log_total + center * channels, v, channels);
    const Floats upstream = LoadVector(op.upstream + center * channels, v, channels);
    for (int64_t r = first_row; r < first_row + op.attention.edges.k; ++r) {
      const int64_t start = tile.points[r] * channels;
      Floats& logit = tile.logits.row(r)[v];
      const Floats to_value = upstream * Exp(logit - log_total);
      logit = to_value * (LoadVector(op.attention.values + start, v, channels) - pooled);
      AddVector(op.to_values + start, v, channels, to_value);
    }
  }
}

// Sums the gradient to one centre's activations.
void ThroughElu(const AttendGradient op, const Tile& tile, const Matrix& to_hidden, int64_t center,
                int64_t first_row) {
  const int64_t width = op.attention.edges.width;
  for (int64_t v = 0; v * kLanes < width; ++v) {
    Floats sum{};
    for (int64_t r = first_row; r < first_row + op.attention.edges.k; ++r) {
      const Floats to_activation = to_hidden.row(r)[v] * (Min(tile.hidden.row(r)[v], Floats{}) + 1);
      AddVector(op.end_sums + tile.points[r] * width, v, width, to_activation);
      sum += to_activation;
    }
    StoreVector(op.center_sums + center * width, v, width, sum);
  }
}

}  // namespace

template <>
void Attend::RunOnCpu<kIsa>(const Threads& threads) const {
  const Edges& edges = attention.edges;
  const std::vector<Matrix> kernels = Kernels(attention, false);
  const int64_t grain = kTilesPerTask * CentersPerTile(edges), size = edges.centers_per_branch();
  const int64_t tasks_per_branch = DivideUp(size, grain);
  threads.ForEach(edges.branches * tasks_per_branch, [&](int64_t task) {
    const int64_t j = task / tasks_per_branch, begin = j * size + task % tasks_per_branch * grain;
    Tile tile(attention, j, kernels[j]);
    tile.Sweep(begin, Min(begin + grain, (j + 1) * size), [&](int64_t first, int64_t count) {
      for (int64_t i = 0; i < count; ++i) Pool(*this, tile, first + i, i * edges.k);
    });
  });
}

// A task takes a whole cloud, so that no two add to the same point.
template <>
void AttendGradient::RunOnCpu<kIsa>(const Threads& threads) const {
  const Edges& edges = attention.edges;
  const int64_t width = edges.width, channels = attention.channels, k = edges.k;
  const int64_t n = edges.num_points, m = edges.num_centers;
  const std::vector<Matrix> kernels = Kernels(attention, false);
  const std::vector<Matrix> transposed = Kernels(attention, true);
  std::vector<Matrix> kernel_parts(edges.num_clouds(), Matrix(width, channels));
  threads.ForEach(edges.num_clouds(), [&](int64_t cloud) {
    std::fill_n(to_values + cloud * n * channels, n * channels, 0.0f);
    std::fill_n(end_sums + cloud * n * width, n * width, 0.0f);
    const int64_t j = cloud / edges.batch;
    Tile tile(attention, j, kernels[j]);
    Matrix to_hidden(tile.points.size(), width);
    tile.Sweep(cloud * m, (cloud + 1) * m, [&](int64_t first, int64_t count) {
      for (int64_t i = 0; i < count; ++i) ThroughSoftmax(*this, tile, first + i, i * k);
      kernel_parts[cloud].AddTransposedProduct(tile.hidden, tile.logits, width, count * k);
      to_hidden.SetProduct(tile.logits, transposed[j], count * k, channels);
      for (int64_t i = 0; i < count; ++i) ThroughElu(*this, tile, to_hidden, first + i, i * k);
    });
  });
  std::fill_n(to_kernel, edges.branches * width * channels, 0.0f);
  for (int64_t cloud = 0; cloud < edges.num_clouds(); ++cloud) {
    for (int64_t h = 0; h < width; ++h) {
      float* sums = to_kernel + (cloud / edges.batch * width + h) * channels;
      for (int64_t s = 0; s < channels; ++s) sums[s] += kernel_parts[cloud].floats(h)[s];
    }
  }
}

}  // namespace pointmtl
