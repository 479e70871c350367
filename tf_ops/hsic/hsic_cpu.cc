// Both passes compute the Gram matrices a few rows at a time.
#include <algorithm>
#include <numeric>

#include "common/panels.h"
#include "hsic/hsic.h"

namespace pointmtl {
namespace {

constexpr int kRows = Panels::kRows, kVectors = Panels::kVectors;
constexpr int64_t kRowsPerTask = 8 * kRows;

// exp(x) for x <= 0, as 2^whole times a Taylor series in the remainder.
POINTMTL_INLINE Floats Exp(Floats x) {
  constexpr float kRounder = 0x1.8p23f;  // Adding it leaves the nearest integer in the last bits.
  x = x < -80.0f ? Splat<Floats>(-80.0f) : x;
  const Floats rounded = x * 1.44269504f + kRounder;
  const Floats rest = x - (rounded - kRounder) * 0.69314718f;
  Floats series = Splat<Floats>(1.0f / 720);
  for (const float term : {1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f}) {
    series = series * rest + term;
  }
  return series * BitCast<Floats>(((BitCast<Ints>(rounded) + 127) & 0xff) << 23);
}

// Every branch of every cloud, in the order [B, J].
std::vector<Panels> Arrange(const Branches& branches, const Threads& threads) {
  std::vector<Panels> arranged(branches.batch * branches.count);
  threads.ForEach(arranged.size(), [&](int64_t i) {
    arranged[i] = Panels(branches.x + i * branches.num_points * branches.channels,
                         branches.num_points, branches.channels, [](float value) { return value; });
  });
  return arranged;
}

// kRows rows of each Gram matrix of one cloud.
class GramRows {
 public:
  GramRows(const Branches& branches, const std::vector<Panels>& arranged, int64_t b)
      : branches_(branches),
        panels_(&arranged[b * branches.count]),
        x_(branches.x + b * branches.count * branches.num_points * branches.channels),
        width_(panels_->size() * kVectors),
        entries_(branches.count * kRows * width_) {}

  // Vectors in a row.
  int64_t width() const { return width_; }

  // Which lanes of vector v of a row are points.
  Ints present(int64_t v) const {
    return LaneNumbers() < static_cast<int32_t>(branches_.num_points - v * kLanes);
  }

  Floats& at(int j, int r, int64_t v) { return entries_[(j * kRows + r) * width_ + v].lanes; }

  const float* point(int j, int64_t row) const {
    return x_ +
           (j * branches_.num_points + Min(row, branches_.num_points - 1)) * branches_.channels;
  }

  // Computes the rows from `first` on; past the end, the last row repeats.
  void Compute(int64_t first) {
    for (int j = 0; j < branches_.count; ++j) {
      const float* rows[kRows];
      for (int r = 0; r < kRows; ++r) rows[r] = point(j, first + r);
      for (int64_t panel = 0; panel < panels_[j].size(); ++panel) {
        const Panels::Tile tile = panels_[j].SquaredDistances(rows, panel);
        for (int r = 0; r < kRows; ++r) {
          for (int v = 0; v < kVectors; ++v) {
            at(j, r, panel * kVectors + v) = Exp(tile.rows[r][v] * branches_.exponent_scale());
          }
        }
      }
    }
  }

 private:
  const Branches branches_;
  const Panels* panels_;
  const float* x_;
  int64_t width_;
  std::vector<Aligned<Floats>> entries_;
};

// Calls visit(gram, task, b, first) with the rows from `first` of cloud b, for all rows. Tasks are
// numbered by cloud and then by row, whatever the number of threads.
template <typename Visit>
void ForEachGramRows(const Branches& branches, const std::vector<Panels>& arranged,
                     const Threads& threads, Visit visit) {
  const int64_t tasks_per_cloud = DivideUp(branches.num_points, kRowsPerTask);
  threads.ForEach(branches.batch * tasks_per_cloud, [&](int64_t task) {
    const int64_t b = task / tasks_per_cloud, begin = task % tasks_per_cloud * kRowsPerTask;
    GramRows gram(branches, arranged, b);
    const int64_t end = Min(begin + kRowsPerTask, branches.num_points);
    for (int64_t first = begin; first < end; first += kRows) {
      gram.Compute(first);
      visit(gram, task, b, first);
    }
  });
}

// Turns row r of every Gram matrix, which is point `row` of cloud b, into its pulls.
void MixRow(const HsicGradient& op, const Panels& offsets, int64_t b, int64_t row, int r,
            GramRows& gram) {
  const int count = op.branches.count;
  float mixing[kMaxBranches][kMaxBranches], own[kMaxBranches];
  for (int i = 0; i < count; ++i) {
    own[i] = kTypicalEntry + op.offsets[(b * count + i) * op.branches.num_points + row];
    for (int j = 0; j < count; ++j) mixing[i][j] = op.Mixing(b, i, j);
  }
  for (int64_t v = 0; v < gram.width(); ++v) {
    Floats centred[kMaxBranches];
    for (int j = 0; j < count; ++j) {
      centred[j] = gram.at(j, r, v) - own[j] - offsets.at(v / kVectors, j, v % kVectors);
    }
    for (int i = 0; i < count; ++i) {
      Floats mixed{};
      for (int j = 0; j < count; ++j) mixed += mixing[i][j] * centred[j];
      gram.at(i, r, v) = gram.present(v) ? gram.at(i, r, v) * mixed : Floats{};
    }
  }
}

}  // namespace

template <>
void Hsic::RunOnCpu<kIsa>(const Threads& threads) const {
  const int64_t count = branches.count, n = branches.num_points;
  const int64_t tasks_per_cloud = DivideUp(n, kRowsPerTask);
  std::vector<double> products(branches.batch * tasks_per_cloud * count * count);
  float* const row_means = offsets;
  const auto add_rows = [&](GramRows& gram, int64_t task, int64_t b, int64_t first) {
    for (int r = 0; r < Min<int64_t>(kRows, n - first); ++r) {
      for (int i = 0; i < count; ++i) {
        Floats total{};
        for (int64_t v = 0; v < gram.width(); ++v) {
          total += gram.at(i, r, v) = gram.present(v) ? gram.at(i, r, v) - kTypicalEntry : Floats{};
        }
        row_means[(b * count + i) * n + first + r] = Sum(total) / n;
        for (int j = 0; j <= i; ++j) {
          Floats product{};
          for (int64_t v = 0; v < gram.width(); ++v) product += gram.at(i, r, v) * gram.at(j, r, v);
          products[(task * count + i) * count + j] += Sum(product);
        }
      }
    }
  };
  ForEachGramRows(branches, Arrange(branches, threads), threads, add_rows);

  for (int64_t b = 0; b < branches.batch; ++b) {
    float* means = row_means + b * count * n;
    double overall[kMaxBranches];
    for (int i = 0; i < count; ++i) {
      overall[i] = std::accumulate(means + i * n, means + (i + 1) * n, 0.0) / n;
      for (int j = 0; j <= i; ++j) {
        double product = 0, dot = 0;
        for (int64_t task = b * tasks_per_cloud; task < (b + 1) * tasks_per_cloud; ++task) {
          product += products[(task * count + i) * count + j];
        }
        for (int64_t a = 0; a < n; ++a) dot += double{means[i * n + a]} * means[j * n + a];
        hsic[(b * count + i) * count + j] = hsic[(b * count + j) * count + i] =
            FromSums(product, dot, overall[i] * overall[j]);
      }
    }
    for (int64_t i = 0; i < count * n; ++i) means[i] -= overall[i / n] / 2;
  }
}

template <>
void HsicGradient::RunOnCpu<kIsa>(const Threads& threads) const {
  const int64_t count = branches.count, n = branches.num_points, channels = branches.channels;
  const std::vector<Panels> arranged = Arrange(branches, threads);
  std::vector<Panels> arranged_offsets;  // Per cloud, with one channel per branch.
  std::vector<float> transposed(n * count);
  for (int64_t b = 0; b < branches.batch; ++b) {
    for (int64_t i = 0; i < count * n; ++i) {
      transposed[i % n * count + i / n] = offsets[b * count * n + i];
    }
    arranged_offsets.emplace_back(transposed.data(), n, count, [](float value) { return value; });
  }

  ForEachGramRows(
      branches, arranged, threads, [&](GramRows& pulls, int64_t, int64_t b, int64_t first) {
        const int num_rows = Min<int64_t>(kRows, n - first);
        for (int r = 0; r < num_rows; ++r)
          MixRow(*this, arranged_offsets[b], b, first + r, r, pulls);
        for (int i = 0; i < count; ++i) {
          const Panels& panels = arranged[b * count + i];
          float totals[kRows];
          for (int r = 0; r < kRows; ++r) {
            Floats total{};
            for (int64_t v = 0; v < pulls.width(); ++v) total += pulls.at(i, r, v);
            totals[r] = Sum(total);
          }
          for (int64_t c = 0; c < channels; ++c) {
            Floats sums[kRows][kVectors] = {};
            for (int64_t panel = 0; panel < panels.size(); ++panel) {
              for (int r = 0; r < kRows; ++r) {
                for (int v = 0; v < kVectors; ++v) {
                  sums[r][v] += pulls.at(i, r, panel * kVectors + v) * panels.at(panel, c, v);
                }
              }
            }
            float pulled[kRows];
            for (int r = 0; r < kRows; ++r) {
              pulled[r] = Sum(std::accumulate(sums[r], sums[r] + kVectors, Floats{}));
            }
            for (int r = 0; r < num_rows; ++r) {
              gradient[((b * count + i) * n + first + r) * channels + c] =
                  pulled[r] - totals[r] * pulls.point(i, first + r)[c];
            }
          }
        }
      });
}

}  // namespace pointmtl
