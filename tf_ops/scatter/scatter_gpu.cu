// Three ways to sum. Where there are no weights and a cloud's edges fit in shared memory, each
// point gathers its own. Otherwise edges are added atomically: as floats or, to be repeatable, as
// integers, whose sum has no order.
#include "common/atomic.cuh"
#include "common/rows.cuh"
#include "scatter/scatter.h"

namespace pointmtl {
namespace {

constexpr int kGatherThreads = 512, kGatherBlocks = 512;
constexpr int kMostGatheredEdges = 22 * 1024, kMostGatheredPoints = 1024;  // 48 KB in all.
constexpr uint16_t kEndOfList = 0xffff;

// A block links the edges that end at its points into a list per point, then sums each list.
template <typename T, int kPack>
__global__ void __launch_bounds__(kGatherThreads)
    GatherEdges(const ScatterAdd op, const RowTiling tiling) {
  constexpr int kLoads = 4, kIndexLoads = 8;
  extern __shared__ int32_t heads[];
  uint16_t* next = reinterpret_cast<uint16_t*>(heads + tiling.rows_per_block);
  const int64_t b = tiling.cloud();
  const int32_t begin = tiling.block_begin(), end = tiling.block_end(), width = tiling.num_packs;
  const int32_t num_edges = op.num_rows;

  for (int i = threadIdx.x; i < end - begin; i += kGatherThreads) heads[i] = kEndOfList;
  __syncthreads();
  const int32_t* __restrict__ indices = op.indices + b * num_edges;
  for (int32_t first = threadIdx.x; first < num_edges; first += kIndexLoads * kGatherThreads) {
    int32_t points[kIndexLoads];
#pragma unroll
    for (int i = 0; i < kIndexLoads; ++i) {
      const int32_t edge = first + i * kGatherThreads;
      points[i] = edge < num_edges ? ClampIndex(indices[edge], tiling.num_rows) : -1;
    }
#pragma unroll
    for (int i = 0; i < kIndexLoads; ++i) {
      const int32_t edge = first + i * kGatherThreads;
      if (points[i] >= begin && points[i] < end) {
        next[edge] = atomicExch(&heads[points[i] - begin], edge);
      }
    }
  }
  __syncthreads();

  const auto* rows = static_cast<const Pack<T, kPack>*>(op.rows) + b * op.num_rows * width;
  auto* sums = reinterpret_cast<Pack<float, kPack>*>(op.sums) + b * op.num_points * width;
  for (int32_t point = tiling.first_row(); point < end; point += tiling.row_step()) {
    for (int32_t pack = tiling.first_pack(); pack < width; pack += tiling.pack_step()) {
      Pack<float, kPack> sum = {};
      for (int32_t edge = heads[point - begin]; edge != kEndOfList;) {
        Pack<T, kPack> values[kLoads] = {};
#pragma unroll
        for (int i = 0; i < kLoads; ++i) {
          if (edge == kEndOfList) continue;
          values[i] = rows[int64_t{edge} * width + pack];
          edge = next[edge];
        }
#pragma unroll
        for (int i = 0; i < kLoads; ++i) {
          for (int c = 0; c < kPack; ++c) sum.values[c] += Widen(values[i].values[c]);
        }
      }
      sums[int64_t{point} * width + pack] = sum;
    }
  }
}

struct FloatSums {
  float* sums;
  bool portable;

  template <int kPack>
  __device__ void Add(int64_t offset, const float (&terms)[kPack]) const {
    AtomicAdd(sums + offset, terms, portable);
  }
};

// Sums in units of a power of two, the smallest at which no sum can overflow 63 bits. Infinite
// and NaN terms go to `sums` directly, where their order does not matter either.
struct FixedPointSums {
  float* sums;
  unsigned long long* units;
  int32_t* largest;  // The bits of the largest finite magnitude among the rows.
  int count_bits;    // A point has at most 2^count_bits edges.

  // Terms are multiplied by 2 to this power.
  __device__ int Exponent() const { return 62 - count_bits - ((*largest >> 23) - 126); }

  template <int kPack>
  __device__ void Add(int64_t offset, const float (&terms)[kPack]) const {
    for (int c = 0; c < kPack; ++c) {
      if (isfinite(terms[c])) {
        atomicAdd(units + offset + c, __float2ll_rn(scalbnf(terms[c], Exponent())));
      } else {
        atomicAdd(sums + offset + c, terms[c]);
      }
    }
  }
};

constexpr int kThreads = 256;

template <typename T, int kPack, typename Sums>
__global__ void __launch_bounds__(kThreads)
    AddEdges(const ScatterAdd op, const RowTiling tiling, const Sums sums) {
  const int64_t b = tiling.cloud(), width = tiling.num_packs;
  if (tiling.first_row() >= tiling.num_rows) return;
  const int64_t row = b * op.num_rows + tiling.first_row();
  for (int32_t pack = tiling.first_pack(); pack < width; pack += tiling.pack_step()) {
    const auto values = static_cast<const Pack<T, kPack>*>(op.rows)[row * width + pack];
#pragma unroll 1
    for (int64_t edge = row * op.k; edge < (row + 1) * op.k; ++edge) {
      const int64_t point = b * op.num_points + ClampIndex(op.indices[edge], op.num_points);
      const float weight = op.Weight(row, edge);
      float terms[kPack];
      for (int c = 0; c < kPack; ++c) terms[c] = weight * Widen(values.values[c]);
      sums.Add((point * width + pack) * kPack, terms);
    }
  }
}

template <typename T>
__global__ void FindLargest(const T* __restrict__ values, int64_t count, int32_t* largest) {
  float most = 0.0f;
  for (int64_t i = ThreadInGrid(); i < count; i += int64_t{gridDim.x} * blockDim.x) {
    const float value = Widen(values[i]);
    if (isfinite(value)) most = fmaxf(most, fabsf(value));
  }
  const int32_t bits = WarpMax<true>(__float_as_int(most));
  if (Lane() == 0) atomicMax(largest, bits);
}

__global__ void UnitsToFloats(const FixedPointSums fixed, int64_t count) {
  const int64_t i = ThreadInGrid();
  if (i < count) fixed.sums[i] += scalbnf(__ll2float_rn(fixed.units[i]), -fixed.Exponent());
}

int64_t NumSums(const ScatterAdd& op) { return op.batch * op.num_points * op.channels; }

template <typename T, int kPack, typename Sums>
void AddAtomically(const ScatterAdd& op, const Gpu& gpu, const Sums& sums) {
  SetToZero(gpu, op.sums, NumSums(op));
  const RowTiling tiling(op.num_rows, op.channels / kPack, kThreads, 1);
  Launch(gpu, tiling.grid(op.batch), AddEdges<T, kPack, Sums>, op, tiling, sums);
}

template <typename T>
void AddRepeatably(const ScatterAdd& op, const Gpu& gpu) {
  auto* units = static_cast<unsigned long long*>(gpu.workspace);
  FixedPointSums fixed{op.sums, units, reinterpret_cast<int32_t*>(units + NumSums(op)), 0};
  while (int64_t{1} << fixed.count_bits < op.num_rows * op.k) ++fixed.count_bits;
  SetToZero(gpu, units, NumSums(op) + 1);
  const int64_t num_values = op.batch * op.num_rows * op.channels;
  Launch(gpu, {std::min<int64_t>(DivideUp(num_values, kThreads), 2048), kThreads}, FindLargest<T>,
         static_cast<const T*>(op.rows), num_values, fixed.largest);
  AddAtomically<T, 1>(op, gpu, fixed);
  Launch(gpu, {DivideUp(NumSums(op), kThreads), kThreads}, UnitsToFloats, fixed, NumSums(op));
}

template <typename T, int kPack>
void Gather(const ScatterAdd& op, const Gpu& gpu) {
  // Every block reads all of its cloud's indices, so there are only enough to fill the card.
  const int64_t points_per_block =
      std::min<int64_t>(DivideUp(op.num_points * op.batch, kGatherBlocks), kMostGatheredPoints);
  const int64_t width = op.channels / kPack;
  const int step = RowTiling(op.num_points, width, kGatherThreads, 1).row_step();
  const RowTiling tiling(op.num_points, width, kGatherThreads, DivideUp(points_per_block, step));
  Grid grid = tiling.grid(op.batch);
  grid.shared_bytes = tiling.rows_per_block * sizeof(int32_t) + op.num_rows * sizeof(uint16_t);
  Launch(gpu, grid, GatherEdges<T, kPack>, op, tiling);
}

}  // namespace

size_t ScatterAdd::GpuWorkspaceBytes(bool deterministic) const {
  return deterministic ? (NumSums(*this) + 1) * sizeof(unsigned long long) : 0;
}

void ScatterAdd::RunOnGpu(const Gpu& gpu) const {
  WithFloatType(type, [&](auto zero) {
    using T = decltype(zero);
    if (gpu.deterministic) return AddRepeatably<T>(*this, gpu);
    WithPackSize<4>(channels, rows, sums, [&](auto pack) {
      constexpr int kPack = decltype(pack)::value;
      if (!squared_distances && num_rows <= kMostGatheredEdges) {
        Gather<T, kPack>(*this, gpu);
      } else {
        AddAtomically<T, kPack>(*this, gpu, FloatSums{sums, gpu.portable});
      }
    });
  });
}

}  // namespace pointmtl
