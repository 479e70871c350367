// Launching, workspace and warp-wide helpers for the CUDA kernels.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <stdexcept>
#include <string>

#include "common/device.h"

namespace pointmtl {

constexpr int kWarpSize = 32;
constexpr uint32_t kAllLanes = 0xffffffffu;

inline void Check(cudaError_t error) {
  if (error == cudaSuccess) return;
  std::string message = std::string("CUDA error: ") + cudaGetErrorString(error) + ".";
  if (error == cudaErrorNoKernelImageForDevice || error == cudaErrorInsufficientDriver ||
      error == cudaErrorUnsupportedPtxVersion) {
    message += " Run `make ops` on this machine, with an nvcc that suits its card and driver.";
  }
  throw std::runtime_error(message);
}

inline cudaStream_t StreamOf(const Gpu& gpu) { return static_cast<cudaStream_t>(gpu.stream); }

// Grids are one-dimensional, since the other axes end at 65,535.
struct Grid {
  int64_t blocks;
  int threads;
  size_t shared_bytes = 0;
};

template <typename... Parameters, typename... Arguments>
void Launch(const Gpu& gpu, Grid grid, void (*kernel)(Parameters...), Arguments... arguments) {
  if (grid.blocks == 0) return;
  if (grid.blocks > INT32_MAX) throw std::invalid_argument("The input needs over 2^31 GPU blocks.");
  kernel<<<grid.blocks, grid.threads, grid.shared_bytes, StreamOf(gpu)>>>(arguments...);
  Check(cudaGetLastError());
}

template <typename T>
void SetToZero(const Gpu& gpu, T* values, int64_t count) {
  Check(cudaMemsetAsync(values, 0, count * sizeof(T), StreamOf(gpu)));
}

// Hands out consecutive arrays of a Gpu's workspace. Given no workspace, it only counts bytes.
class Workspace {
 public:
  explicit Workspace(void* memory = nullptr) : start_(reinterpret_cast<uintptr_t>(memory)) {}

  template <typename T>
  T* Take(int64_t count) {
    const uintptr_t address = start_ + bytes_;
    bytes_ += RoundUp(count * sizeof(T), 256);
    return reinterpret_cast<T*>(address);
  }

  size_t bytes() const { return bytes_; }

 private:
  uintptr_t start_;
  size_t bytes_ = 0;
};

// Consecutive values that move as one access.
template <typename T, int kSize>
struct alignas(sizeof(T) * kSize) Pack {
  T values[kSize];
};

__device__ __forceinline__ int Lane() { return threadIdx.x % kWarpSize; }
__device__ __forceinline__ int Warp() { return threadIdx.x / kWarpSize; }
__device__ __forceinline__ uint32_t LanesBelow() { return (1u << Lane()) - 1; }

__device__ __forceinline__ int64_t ThreadInGrid() {
  return int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}

// Removes one set bit from `bits`, and returns its position.
__device__ __forceinline__ int TakeBit(uint32_t& bits) {
  const int position = 31 - __clz(bits);
  bits ^= 1u << position;
  return position;
}

// Reductions over a full warp, whose result reaches every lane.
template <typename T, typename Combine>
__device__ __forceinline__ T WarpReduce(T value, Combine combine) {
#pragma unroll
  for (int step = kWarpSize / 2; step > 0; step /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, step));
  }
  return value;
}

template <typename T>
__device__ __forceinline__ T WarpSum(T value) {
  return WarpReduce(value, [](T a, T b) { return a + b; });
}

template <bool kPortable>
__device__ __forceinline__ int32_t WarpMin(int32_t value) {
#if __CUDA_ARCH__ >= 800
  if constexpr (!kPortable) return __reduce_min_sync(kAllLanes, value);
#endif
  return WarpReduce(value, [](int32_t a, int32_t b) { return min(a, b); });
}

template <bool kPortable>
__device__ __forceinline__ int32_t WarpMax(int32_t value) {
#if __CUDA_ARCH__ >= 800
  if constexpr (!kPortable) return __reduce_max_sync(kAllLanes, value);
#endif
  return WarpReduce(value, [](int32_t a, int32_t b) { return max(a, b); });
}

}  // namespace pointmtl
