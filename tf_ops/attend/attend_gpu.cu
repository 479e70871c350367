// A block keeps 64 output channels of one branch's kernel in shared memory, and its warps take
// that branch's centres in turn. A warp passes over kRows edges of its centre at a time, its two
// halves holding the even and the odd ones.
#include "attend/tf32_products.cuh"

namespace pointmtl {
namespace {

__device__ __forceinline__ Quad OtherHalf(Quad quad) {
  return QuadOf([&](int c) { return __shfl_xor_sync(kAllLanes, quad[c], kQuadsPerRow); });
}

__device__ __forceinline__ Quad Max(Quad a, Quad b) {
  return QuadOf([&](int c) { return fmaxf(a[c], b[c]); });
}

__device__ __forceinline__ Quad Exp(Quad quad) {
  return QuadOf([&](int c) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(quad[c] * 1.44269504f));
    return power;
  });
}

// A block's share of the work, and a lane's channels of it.
struct Share {
  __device__ Share(const Attention& attention, int blocks_per_chunk)
      : attention(attention),
        branch(blockIdx.x / blocks_per_chunk / DivideUp(attention.channels, kRowWidth)),
        first_channel(blockIdx.x / blocks_per_chunk % DivideUp(attention.channels, kRowWidth) *
                      kRowWidth),
        begin(blockIdx.x % blocks_per_chunk * kWarps),
        end(attention.edges.centers_per_branch()),
        step(blocks_per_chunk * kWarps),
        hidden(attention.edges.width),
        output(attention.channels, first_channel),
        scale(hidden.Load(attention.scale, branch)),
        offset(hidden.Load(attention.offset, branch)) {}

  // The position in the kernel of a weight of this block, or -1 for padding.
  __device__ int64_t KernelIndex(int h, int s) const {
    if (h >= attention.edges.width || first_channel + s >= attention.channels) return -1;
    return (branch * attention.edges.width + h) * attention.channels + first_channel + s;
  }

  __device__ float Weight(int h, int s) const {
    const int64_t index = KernelIndex(h, s);
    return index < 0 ? 0.0f : __ldg(attention.kernel + index);
  }

  // Centre i of the branch, or its last if there are fewer.
  __device__ int64_t Center(int i) const { return int64_t{branch} * end + min(i, end - 1); }

  __device__ int64_t FirstPoint(int i) const {
    const Edges& edges = attention.edges;
    const int cloud = min(i, end - 1) / static_cast<int>(edges.num_centers);
    return (branch * edges.batch + cloud) * edges.num_points;
  }

  // Each lane's neighbour of centre i, from `first_edge` on; past the end, the last repeats.
  __device__ int32_t Neighbors(int i, int first_edge) const {
    const int last = attention.edges.k - 1;
    return attention.edges.Neighbor(Center(i), min(first_edge + Lane(), last));
  }

  const Attention& attention;
  const int branch, first_channel;
  const int begin, end, step;  // Of the first warp's centres, counted within the branch.
  const Column hidden, output;
  const Quad scale, offset;
};

// A lane's edges in one pass over a centre. Those past the last repeat it.
template <typename Products, int kRows>
class Pass {
 public:
  static constexpr int kEdges = kRows / 2;

  // Starts to load the edges. `upcoming` holds their neighbours, and then those of the next pass.
  __device__ Pass(const Share& share, int i, int first_edge, int32_t& upcoming)
      : share_(share), count_(i < share.end ? share.attention.edges.k - first_edge : 0) {
    const Attention& attention = share.attention;
    const float* ends = share.hidden.From(attention.edges.ends, share.FirstPoint(i));
    const float* values = share.output.From(attention.values, share.FirstPoint(i));
    start_ = share.hidden.Load(attention.edges.centers, share.Center(i));
#pragma unroll
    for (int e = 0; e < kEdges; ++e) {
      neighbors_[e] = __shfl_sync(kAllLanes, upcoming, row(e));
      ends_[e] = share.hidden.Load(ends, neighbors_[e]);
    }
#pragma unroll
    for (int e = 0; e < kEdges; ++e) values_[e] = share.output.Load(values, neighbors_[e]);
    const bool is_last = first_edge + kRows >= attention.edges.k;
    upcoming = share.Neighbors(is_last ? i + share.step : i, is_last ? 0 : first_edge + kRows);
  }

  __device__ bool present(int e) const { return row(e) < count_; }
  __device__ int32_t neighbor(int e) const { return neighbors_[e]; }
  __device__ Quad value(int e) const { return values_[e]; }

  __device__ void StoreHidden(Rows<kRows>& hidden) const {
#pragma unroll
    for (int e = 0; e < kEdges; ++e) {
      const Quad x = (ends_[e] - start_) * share_.scale + share_.offset, powers = Exp(x);
      hidden.own(e) =
          Products::Round(QuadOf([&](int c) { return x[c] > 0 ? x[c] : powers[c] - 1; }));
    }
  }

 private:
  __device__ static int row(int e) { return 2 * e + Half(); }

  const Share& share_;
  const int count_;
  int32_t neighbors_[kEdges];
  Quad start_, ends_[kEdges], values_[kEdges];
};

template <typename Products, int kRows>
struct ForwardMemory {
  typename Products::Weights kernel;
  Rows<kRows> rows[kWarps];
};

template <typename Products, int kRows>
__global__ void __launch_bounds__(kThreads, 3) Forward(Attend op, int blocks_per_chunk) {
  extern __shared__ Quad shared[];
  auto& memory = *reinterpret_cast<ForwardMemory<Products, kRows>*>(shared);
  const Share share(op.attention, blocks_per_chunk);
  int32_t upcoming = share.Neighbors(share.begin + Warp(), 0);
  memory.kernel.Fill([&](int h, int s) { return share.Weight(h, s); });
  __syncthreads();

  Rows<kRows>& rows = memory.rows[Warp()];
  for (int i = share.begin + Warp(); i < share.end; i += share.step) {
    // The sums are relative to the largest logit so far.
    Quad peak = Splat(-INFINITY), total{}, weighted{};
    for (int first_edge = 0; first_edge < op.attention.edges.k; first_edge += kRows) {
      const Pass<Products, kRows> pass(share, i, first_edge, upcoming);
      pass.StoreHidden(rows);
      memory.kernel.Apply(rows, rows);
      Quad logits[kRows / 2], new_peak = peak;
#pragma unroll
      for (int e = 0; e < kRows / 2; ++e) {
        logits[e] = rows.own(e);
        new_peak = Max(new_peak, logits[e]);
      }
      new_peak = Max(new_peak, OtherHalf(new_peak));
      const Quad decay = Exp(peak - new_peak);
      peak = new_peak, total = total * decay, weighted = weighted * decay;
#pragma unroll
      for (int e = 0; e < kRows / 2; ++e) {
        const Quad weight = Exp(logits[e] - peak);
        if (pass.present(e)) total = total + weight, weighted = weighted + weight * pass.value(e);
      }
    }
    total = total + OtherHalf(total), weighted = weighted + OtherHalf(weighted);
    const Quad result = QuadOf([&](int c) {
      return Half() ? peak[c] + __logf(total[c]) : __fdividef(weighted[c], total[c]);
    });
    share.output.Store(Half() ? op.log_total : op.pooled, share.Center(i), result);
  }
}

template <typename Products, int kRows>
struct BackwardMemory {
  typename Products::Weights kernel, transposed;
  Rows<kRows> hidden[kWarps];
  Rows<kRows> slopes[kWarps];  // The logits, then the gradient to them, then that to `hidden`.
};

template <typename Products, int kRows>
__global__ void __launch_bounds__(kThreads, 2) Backward(AttendGradient op, int blocks_per_chunk) {
  constexpr bool kPortable = Products::kPortable;
  extern __shared__ Quad shared[];
  auto& memory = *reinterpret_cast<BackwardMemory<Products, kRows>*>(shared);
  const Share share(op.attention, blocks_per_chunk);
  int32_t upcoming = share.Neighbors(share.begin + Warp(), 0);
  memory.kernel.Fill([&](int h, int s) { return share.Weight(h, s); });
  memory.transposed.Fill([&](int s, int h) { return share.Weight(h, s); });
  __syncthreads();

  Rows<kRows>&hidden = memory.hidden[Warp()], &slopes = memory.slopes[Warp()];
  typename Products::OuterProducts to_kernel;
  // The warps meet at barriers, so one that has no centre left makes passes without edges.
  for (int i = share.begin + Warp(); i - Warp() < share.end; i += share.step) {
    const int64_t center = share.Center(i);
    const Quad pooled = share.output.Load(op.pooled, center);
    const Quad log_total = share.output.Load(op.log_total, center);
    const Quad upstream = share.output.Load(op.upstream, center);
    float* to_values = share.output.From(op.to_values, share.FirstPoint(i));
    float* end_sums = share.hidden.From(op.end_sums, share.FirstPoint(i));
    Quad center_sum{};
    for (int first_edge = 0; first_edge < op.attention.edges.k; first_edge += kRows) {
      const Pass<Products, kRows> pass(share, i, first_edge, upcoming);
      pass.StoreHidden(hidden);
      memory.kernel.Apply(hidden, slopes);
#pragma unroll
      for (int e = 0; e < kRows / 2; ++e) {
        const Quad to_value = upstream * Exp(slopes.own(e) - log_total);
        const Quad to_logit = Products::Round(to_value * (pass.value(e) - pooled));
        const bool present = pass.present(e) && share.output.present();
        if (present) share.output.Add(to_values, pass.neighbor(e), to_value, kPortable);
        slopes.own(e) = QuadOf([&](int c) { return present ? to_logit[c] : 0.0f; });
      }
      __syncthreads();
#pragma unroll
      for (int warp = 0; warp < kWarps; ++warp) {
        to_kernel.Add(memory.hidden[warp], memory.slopes[warp]);
      }
      __syncthreads();
      memory.transposed.Apply(slopes, slopes);
#pragma unroll
      for (int e = 0; e < kRows / 2; ++e) {
        const Quad elu = hidden.own(e);
        const Quad to_activation =
            slopes.own(e) * QuadOf([&](int c) { return fminf(elu[c], 0.0f) + 1; });
        if (pass.present(e)) share.hidden.Add(end_sums, pass.neighbor(e), to_activation, kPortable);
        center_sum = center_sum + to_activation;
      }
    }
    center_sum = center_sum + OtherHalf(center_sum);
    if (i < share.end && !Half()) share.hidden.Add(op.center_sums, center, center_sum, kPortable);
  }
  to_kernel.ForEachQuad([&](int h, int s, Quad sums) {
    const int64_t index = share.KernelIndex(h, s);
    if (index >= 0) AtomicAdd(op.to_kernel + index, sums.values, kPortable);
  });
}

// One launch in place of four.
__global__ void ZeroGradients(AttendGradient op) {
  const Edges& edges = op.attention.edges;
  const auto zero = [](float* array, int64_t size) {
    for (int64_t i = ThreadInGrid(); i < size / 4; i += int64_t{gridDim.x} * blockDim.x) {
      reinterpret_cast<Quad*>(array)[i] = {};
    }
  };
  zero(op.to_kernel, edges.branches * edges.width * op.attention.channels);
  zero(op.to_values, edges.num_clouds() * edges.num_points * op.attention.channels);
  zero(op.end_sums, edges.num_clouds() * edges.num_points * edges.width);
  zero(op.center_sums, edges.num_clouds() * edges.num_centers * edges.width);
}

// Launches as many blocks as the card holds at once, since each must first read the kernel.
template <typename Op>
void LaunchResident(const Gpu& gpu, const Op& op, void (*kernel)(Op, int), size_t shared_bytes) {
  int device, multiprocessors, blocks_each;
  Check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
  Check(cudaGetDevice(&device));
  Check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device));
  Check(
      cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks_each, kernel, kThreads, shared_bytes));
  const Edges& edges = op.attention.edges;
  const int64_t chunks = edges.branches * DivideUp(op.attention.channels, kRowWidth);
  const int blocks_per_chunk =
      std::min(std::max<int64_t>(multiprocessors * blocks_each / chunks, 1),
               DivideUp(edges.centers_per_branch(), kWarps));
  Launch(gpu, {chunks * blocks_per_chunk, kThreads, shared_bytes}, kernel, op, blocks_per_chunk);
}

// Calls visit(products, edges per pass), both as constants.
template <typename Visit>
void WithProducts(const Gpu& gpu, int64_t k, Visit visit) {
  cudaFuncAttributes code;  // What this card runs, which may be an older card's.
  Check(cudaFuncGetAttributes(&code, ZeroGradients));
  if (gpu.portable || code.ptxVersion < 80) {
    visit(PlainProducts{}, std::integral_constant<int, 8>{});  // To fit 48 KB of shared memory.
  } else if (RoundUp(k, 16) < RoundUp(k, 24)) {
    visit(Tf32Products{}, std::integral_constant<int, 16>{});
  } else {
    visit(Tf32Products{}, std::integral_constant<int, 24>{});
  }
}

}  // namespace

size_t Attend::GpuWorkspaceBytes(bool) const { return 0; }

void Attend::RunOnGpu(const Gpu& gpu) const {
  const Attention& a = attention;
  RequireQuads(a.edges, a.channels, {a.scale, a.offset, a.values, pooled, log_total});
  WithProducts(gpu, a.edges.k, [&](auto products, auto rows) {
    using Products = decltype(products);
    LaunchResident(gpu, *this, Forward<Products, rows.value>,
                   sizeof(ForwardMemory<Products, rows.value>));
  });
}

size_t AttendGradient::GpuWorkspaceBytes(bool) const { return 0; }

void AttendGradient::RunOnGpu(const Gpu& gpu) const {
  const Attention& a = attention;
  RequireQuads(a.edges, a.channels,
               {a.scale, a.offset, a.values, pooled, log_total, upstream, to_kernel, to_values,
                end_sums, center_sums});
  RequireAtomics(gpu);
  Launch(gpu, {1024, 256}, ZeroGradients, *this);
  WithProducts(gpu, a.edges.k, [&](auto products, auto rows) {
    using Products = decltype(products);
    LaunchResident(gpu, *this, Backward<Products, rows.value>,
                   sizeof(BackwardMemory<Products, rows.value>));
  });
}

}  // namespace pointmtl
