// Each subtree remembers its farthest point, and a new sample revisits only the subtrees whose
// box is nearer to it than that.
#include "fps/fps.h"
#include "spatial/box_tree.h"

namespace pointmtl {
namespace {

constexpr int kLeafSize = 16 * kLanes;

// One candidate per lane: a point, and its squared distance to the nearest sample.
struct Candidates {
  Floats distances;
  Ints indices;
};

struct Farthest {
  float distance;
  int32_t index;
};

POINTMTL_INLINE Farthest Best(const Candidates& candidates) {
  const Floats most = MaxAcross(candidates.distances);
  const Ints tied = candidates.distances == most ? candidates.indices : Splat<Ints>(INT32_MAX);
  return {most[0], MinAcross(tied)[0]};
}

class Sampler {
 public:
  Sampler(const float* cloud, int32_t num_points) : tree_(cloud, num_points, 3, kLeafSize) {
    const Floats far = Splat<Floats>(kInfinity), absent = Splat<Floats>(-1.0f);
    nearest_.reserve(tree_.blocks().size());
    for (const auto& block : tree_.blocks()) nearest_.push_back({block.x < far ? far : absent});
    children_.reserve(tree_.nodes().size());
    for (const auto& node : tree_.nodes()) {
      children_.push_back(Candidates{node.low[0] < far ? far : absent, Ints{}});
    }
  }

  // Records a sample, and returns the farthest point below node `id`.
  Farthest Add(const Point& sample, int32_t id = 0) {
    const BoxTree::Node& node = tree_.nodes()[id];
    Candidates children = children_[id];
    uint32_t reached = LaneMask(node.SquaredDistances(sample) < children.distances);
    for (; reached; reached &= reached - 1) {
      const int lane = __builtin_ctz(reached);
      const Farthest child = node.num_blocks[lane]
                                 ? AddToLeaf(sample, node.first[lane], node.num_blocks[lane])
                                 : Add(sample, node.first[lane]);
      const Ints is_lane = LaneNumbers() == lane;
      children.distances = is_lane ? Splat<Floats>(child.distance) : children.distances;
      children.indices = is_lane ? Splat<Ints>(child.index) : children.indices;
    }
    children_[id] = children;
    return Best(children);
  }

 private:
  // Indices ascend within a leaf, so keeping the first of equals keeps the lowest.
  POINTMTL_INLINE Farthest AddToLeaf(const Point sample, int32_t first, int32_t num_blocks) {
    const BoxTree::Block* blocks = &tree_.blocks()[first];
    Aligned<Floats>* nearest = &nearest_[first];
    Candidates best{Splat<Floats>(-1.0f), Ints{}};
    for (int32_t i = 0; i < num_blocks; ++i) {
      const Floats distances = Min(blocks[i].SquaredDistances(sample), nearest[i].lanes);
      nearest[i].lanes = distances;
      best.indices = distances > best.distances ? blocks[i].indices : best.indices;
      best.distances = Max(distances, best.distances);
    }
    return Best(best);
  }

  BoxTree tree_;
  std::vector<Aligned<Floats>> nearest_;  // Per block: squared distances to the nearest sample.
  std::vector<Candidates> children_;      // Per node: each child's farthest point.
};

// Fills the remaining samples with the lowest indices not yet picked.
void AppendUnpicked(int32_t* samples, int32_t num_picked, int32_t num_samples) {
  std::vector<char> picked(num_samples);
  for (int32_t i = 0; i < num_picked; ++i) {
    if (samples[i] < num_samples) picked[samples[i]] = true;
  }
  for (int32_t index = 0; num_picked < num_samples; ++index) {
    if (!picked[index]) samples[num_picked++] = index;
  }
}

}  // namespace

template <>
void FarthestPointSample::RunOnCpu<kIsa>(const Threads& threads) const {
  threads.ForEach(batch, [this](int64_t b) {
    const float* cloud = points + b * num_points * 3;
    int32_t* picked = samples + b * num_samples;
    Sampler sampler(cloud, num_points);
    picked[0] = 0;
    for (int32_t count = 1; count < num_samples; ++count) {
      const Farthest farthest = sampler.Add(LoadPoint(cloud, picked[count - 1]));
      if (farthest.distance == 0) return AppendUnpicked(picked, count, num_samples);
      picked[count] = farthest.index;
    }
  });
}

}  // namespace pointmtl
