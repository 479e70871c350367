// A tree of tight bounding boxes over one cloud, laid out for the CPU's vectors: a node holds one
// child per lane, and a leaf is a run of blocks that hold one point per lane.
#pragma once

#include <algorithm>
#include <limits>
#include <memory>
#include <vector>

#include "common/distance.h"
#include "common/simd.h"

namespace pointmtl {
inline namespace POINTMTL_ISA {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

class BoxTree {
 public:
  // Unused lanes lie at infinity and have index -1.
  struct Block {
    Floats x, y, z;
    Ints indices;

    Floats SquaredDistances(const Point& to) const {
      return SquaredLength(x - to.x, y - to.y, z - to.z);
    }
  };

  // Unused lanes have boxes at infinity. Node 0 is the root.
  struct Node {
    Floats low[3], high[3];
    Ints lowest_index;
    Ints first;       // A leaf's first block, or else the child's node.
    Ints num_blocks;  // Zero unless the child is a leaf.

    Floats SquaredDistances(const Point& to) const {
      return SquaredLength(Gap(low[0], high[0], to.x), Gap(low[1], high[1], to.y),
                           Gap(low[2], high[2], to.z));
    }
  };

  BoxTree() = default;

  // `cloud` is [num_points, channels], with at least one point and at most three channels.
  BoxTree(const float* cloud, int32_t num_points, int channels, int leaf_size) {
    const std::unique_ptr<Point[]> points(new Point[num_points]), spare(new Point[num_points]);
    for (int32_t i = 0; i < num_points; ++i) points[i] = LoadPoint(cloud, i, channels);
    blocks_.reserve(num_points / kLanes * 3 / 2);
    nodes_.reserve(num_points / leaf_size / 2);
    AddNode(Enclose(points.get(), num_points), leaf_size, spare.get());
  }

  const std::vector<Node>& nodes() const { return nodes_; }
  const std::vector<Block>& blocks() const { return blocks_; }

 private:
  typedef float Corner __attribute__((vector_size(16)));
  typedef int32_t CornerBits __attribute__((vector_size(16)));

  // Points in ascending order of index, and their box.
  struct Part {
    Point* points;
    int32_t size;
    Corner low, high;
  };

  static Corner Position(const Point& point) {
    return BitCast<Corner>(BitCast<CornerBits>(point) & CornerBits{-1, -1, -1, 0});
  }

  static Part Enclose(Point* points, int32_t size) {
    Corner low = Position(points[size - 1]), high = low;
    for (int32_t i = 0; i + 1 < size; i += 2) {
      const Corner a = Position(points[i]), b = Position(points[i + 1]);
      low = Min(low, Min(a, b));
      high = Max(high, Max(a, b));
    }
    return {points, size, low, high};
  }

  // Cuts the longest side in half, which sets outliers and clusters apart in few steps.
  // Coincident points are cut by index, so that ties among them prune as distances do.
  static std::pair<Part, Part> Split(const Part& part, Point* spare) {
    const Corner extent = part.high - part.low;
    int axis = extent[1] > extent[0];
    if (extent[2] > extent[axis]) axis = 2;
    int32_t num_left = part.size / 2;
    if (extent[axis] > 0) {
      const float middle = part.low[axis] + extent[axis] / 2;
      const float cut = middle > part.low[axis] ? middle : part.high[axis];
      float Point::* const coordinate = axis == 0 ? &Point::x : axis == 1 ? &Point::y : &Point::z;
      Point* const points = part.points;
      const int64_t size = part.size;
      int64_t left = 0;
      for (int64_t i = 0; i < size; ++i) {
        const bool goes_left = points[i].*coordinate < cut;
        const Point point = points[i];
        spare[i - left] = points[left] = point;
        left += goes_left;
      }
      std::copy(spare, spare + size - left, points + left);
      // With subnormals flushed to zero, a side can be empty.
      if (left > 0 && left < size) num_left = left;
    }
    return {Enclose(part.points, num_left), Enclose(part.points + num_left, part.size - num_left)};
  }

  int32_t AddLeaf(const Part& part) {
    const int32_t first = blocks_.size();
    const Floats far = Splat<Floats>(kInfinity);
    blocks_.resize(first + DivideUp(part.size, kLanes), {far, far, far, Splat<Ints>(-1)});
    for (uint32_t i = 0; i < static_cast<uint32_t>(part.size); ++i) {
      Block& block = blocks_[first + i / kLanes];
      block.x[i % kLanes] = part.points[i].x;
      block.y[i % kLanes] = part.points[i].y;
      block.z[i % kLanes] = part.points[i].z;
      block.indices[i % kLanes] = part.points[i].index;
    }
    return first;
  }

  int32_t AddNode(const Part& whole, int leaf_size, Point* spare) {
    Part parts[kLanes] = {whole};
    int num_parts = 1;
    for (; num_parts < kLanes; ++num_parts) {
      Part* largest = std::max_element(
          parts, parts + num_parts, [](const Part& a, const Part& b) { return a.size < b.size; });
      if (largest->size <= leaf_size) break;
      const auto [left, right] = Split(*largest, spare);
      *largest = left;
      parts[num_parts] = right;
    }
    const int32_t id = nodes_.size();
    nodes_.emplace_back();
    Node node{};
    for (int axis = 0; axis < 3; ++axis) {
      node.low[axis] = node.high[axis] = Splat<Floats>(kInfinity);
    }
    for (int lane = 0; lane < num_parts; ++lane) {
      const Part& part = parts[lane];
      for (int axis = 0; axis < 3; ++axis) {
        node.low[axis][lane] = part.low[axis];
        node.high[axis][lane] = part.high[axis];
      }
      node.lowest_index[lane] = part.points[0].index;
      const bool is_leaf = part.size <= leaf_size;
      node.num_blocks[lane] = is_leaf ? DivideUp(part.size, kLanes) : 0;
      node.first[lane] = is_leaf ? AddLeaf(part) : AddNode(part, leaf_size, spare);
    }
    nodes_[id] = node;
    return id;
  }

  std::vector<Node> nodes_;
  std::vector<Block> blocks_;
};

}  // namespace POINTMTL_ISA
}  // namespace pointmtl
