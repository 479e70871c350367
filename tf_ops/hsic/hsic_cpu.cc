// Both passes compute the Gram matrices a few rows at a time.
#include <algorithm>
#include <numeric>

#include "common/exp.h"
#include "common/panels.h"
#include "hsic/hsic.h"

namespace pointmtl {
namespace {

constexpr int kRows = Panels::kRows, kVectors = Panels::kVectors;
constexpr int64_t kRowsPerTask = 8 * kRows;

// A value for each point, in vectors that match a row of a Gram matrix.
using PerPoint = std::vector<Aligned<Floats>>;

template <typename Value>
PerPoint Tabulate(int64_t num_points, Value value) {
  PerPoint table(RoundUp(num_points, Panels::kWidth) / kLanes);
  for (int64_t i = 0; i < num_points; ++i) table[i / kLanes].lanes[i % kLanes] = value(i);
  return table;
}

struct Branch {
  Panels points;
  PerPoint exponents;  // -|x|^2 / (2 D)
};

// Every branch of every cloud, in the order [B, J].
std::vector<Branch> Arrange(const Branches& branches, const Threads& threads) {
  const int64_t n = branches.num_points, channels = branches.channels;
  std::vector<Branch> arranged(branches.batch * branches.count);
  threads.ForEach(arranged.size(), [&](int64_t i) {
    Panels points(branches.x + i * n * channels, n, channels, [](float value) { return value; });
    PerPoint exponents(points.size() * kVectors);
    for (size_t v = 0; v < exponents.size(); ++v) {
      Floats sum{};
      for (int64_t c = 0; c < channels; ++c) {
        sum += Square(points.at(v / kVectors, c, v % kVectors));
      }
      exponents[v].lanes = sum * branches.exponent_scale();
    }
    arranged[i] = {std::move(points), std::move(exponents)};
  });
  return arranged;
}

// kRows rows of each Gram matrix of one cloud.
class GramRows {
 public:
  GramRows(const Branches& branches, const std::vector<Branch>& arranged, int64_t b)
      : branches_(branches),
        arranged_(&arranged[b * branches.count]),
        x_(branches.x + b * branches.count * branches.num_points * branches.channels),
        width_(arranged_->exponents.size()),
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

  // Computes the rows from `first` on; those past the end are meaningless.
  void Compute(int64_t first) {
    for (int j = 0; j < branches_.count; ++j) {
      const Panels& panels = arranged_[j].points;
      const float* rows[kRows];
      for (int r = 0; r < kRows; ++r) rows[r] = point(j, first + r);
      for (int64_t panel = 0; panel < panels.size(); ++panel) {
        const Panels::Tile tile = panels.DotProducts(rows, panel);
        for (int r = 0; r < kRows; ++r) {
          for (int v = 0; v < kVectors; ++v) at(j, r, panel * kVectors + v) = tile.rows[r][v];
        }
      }
      const Aligned<Floats>* exponents = arranged_[j].exponents.data();
      const Floats scale = Splat<Floats>(-2 * branches_.exponent_scale());
      for (int r = 0; r < kRows; ++r) {
        const float own = exponents[(first + r) / kLanes].lanes[(first + r) % kLanes];
        Aligned<Floats>* row = &entries_[(j * kRows + r) * width_];
        for (int64_t v = 0, width = width_; v < width; ++v) {
          row[v].lanes = Exp(MultiplyAdd(row[v].lanes, scale, exponents[v].lanes + own));
        }
      }
    }
  }

 private:
  const Branches branches_;
  const Branch* arranged_;
  const float* x_;
  int64_t width_;
  std::vector<Aligned<Floats>> entries_;
};

// Calls visit(gram, task, b, first) with the rows from `first` of cloud b, for all rows. Tasks are
// numbered by cloud and then by row, whatever the number of threads.
template <typename Visit>
void ForEachGramRows(const Branches& branches, const std::vector<Branch>& arranged,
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
void MixRow(const HsicGradient& op, const PerPoint* offsets, int64_t b, int64_t row, int r,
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
      centred[j] = gram.at(j, r, v) - own[j] - offsets[j][v].lanes;
    }
    for (int i = 0; i < count; ++i) {
      Floats mixed{};
      for (int j = 0; j < count; ++j) {
        mixed = MultiplyAdd(Splat<Floats>(mixing[i][j]), centred[j], mixed);
      }
      gram.at(i, r, v) = gram.present(v) ? gram.at(i, r, v) * mixed : Floats{};
    }
  }
}

// Applies `num_rows` rows of branch i's pulls. `rows` are those rows' points.
void Pull(GramRows& pulls, int i, int num_rows, const Panels& points, const float* rows,
          int64_t channels, float* gradient) {
  constexpr int kChannels = 2;  // At a time.
  float totals[kRows];
  for (int r = 0; r < kRows; ++r) {
    Floats total{};
    for (int64_t v = 0; v < pulls.width(); ++v) total += pulls.at(i, r, v);
    totals[r] = Sum(total);
  }
  for (int64_t first = 0; first < channels; first += kChannels) {
    const int64_t channel[kChannels] = {first, Min(first + 1, channels - 1)};
    Floats sums[kRows][kChannels] = {};
    for (int64_t panel = 0; panel < points.size(); ++panel) {
      for (int v = 0; v < kVectors; ++v) {
        for (int r = 0; r < kRows; ++r) {
          for (int c = 0; c < kChannels; ++c) {
            sums[r][c] = MultiplyAdd(pulls.at(i, r, panel * kVectors + v),
                                     points.at(panel, channel[c], v), sums[r][c]);
          }
        }
      }
    }
    for (int r = 0; r < kRows; ++r) {
      for (int c = 0; c < kChannels; ++c) {
        const int64_t at = r * channels + channel[c];
        if (r < num_rows) gradient[at] = Sum(sums[r][c]) - totals[r] * rows[at];
      }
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
  const std::vector<Branch> arranged = Arrange(branches, threads);
  std::vector<PerPoint> arranged_offsets;
  for (size_t i = 0; i < arranged.size(); ++i) {
    arranged_offsets.push_back(Tabulate(n, [&](int64_t a) { return offsets[i * n + a]; }));
  }
  const auto pull_rows = [&](GramRows& gram, int64_t, int64_t b, int64_t first) {
    const int num_rows = Min<int64_t>(kRows, n - first);
    for (int r = 0; r < num_rows; ++r) {
      MixRow(*this, &arranged_offsets[b * count], b, first + r, r, gram);
    }
    for (int i = 0; i < count; ++i) {
      const int64_t start = ((b * count + i) * n + first) * channels;
      Pull(gram, i, num_rows, arranged[b * count + i].points, branches.x + start, channels,
           gradient + start);
    }
  };
  ForEachGramRows(branches, arranged, threads, pull_rows);
}

}  // namespace pointmtl
