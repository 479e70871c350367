// Times the shorter CUDA kernels by themselves, with events around replays of a CUDA graph. Each
// result is first compared with the CPU kernel's.
#include <algorithm>
#include <cstdio>

#include "bindings/standalone.h"

namespace pointmtl {
namespace {

constexpr int kCallsPerReplay = 10, kReplays = 9;
const int kCpuThreads = std::max(1u, std::thread::hardware_concurrency());

std::mt19937 generator(0);

// Of unit variance.
Tensor Values(Shape shape) {
  Tensor tensor(DType::kFloat32, shape);
  std::uniform_real_distribution<float> uniform(-1.732f, 1.732f);
  std::generate_n(static_cast<float*>(tensor.data), tensor.size(),
                  [&] { return uniform(generator); });
  return tensor;
}

// Points scattered over the faces of a cube.
Tensor Cube(int64_t batch, int64_t num_points) {
  Tensor points = Values({batch, num_points, 3});
  for (int64_t i = 0; i < batch * num_points; ++i) {
    points.Set(3 * i + generator() % 3, generator() % 2 ? 1.732 : -1.732);
  }
  return points;
}

float MedianMs(const GpuCall& call) {
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  cudaEvent_t start, stop;
  Check(cudaStreamCreate(&stream));
  Check(cudaEventCreate(&start));
  Check(cudaEventCreate(&stop));
  Check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (int i = 0; i < kCallsPerReplay; ++i) call.Enqueue(stream);
  Check(cudaStreamEndCapture(stream, &graph));
  Check(cudaGraphInstantiateWithFlags(&replay, graph, 0));
  float times[kReplays];
  for (float& time : times) {
    Check(cudaEventRecord(start, stream));
    Check(cudaGraphLaunch(replay, stream));
    Check(cudaEventRecord(stop, stream));
    Check(cudaEventSynchronize(stop));
    Check(cudaEventElapsedTime(&time, start, stop));
  }
  std::sort(times, times + kReplays);
  return times[kReplays / 2] / kCallsPerReplay;
}

// Prints a row of the table, and returns the call's results.
Tensors Time(const Call& call, bool deterministic = false) {
  const Tensors expected = RunOnCpu(call, kCpuThreads);
  const GpuCall on_gpu(call, deterministic);
  on_gpu.Enqueue(nullptr);
  if (!(RelativeError(on_gpu.Download()[0], expected[0]) < 1e-4)) {
    std::printf("%s: the result is wrong.\n", call.Describe().c_str());
    std::exit(1);
  }
  std::printf("| %s%s | %.4f |\n", call.Describe().c_str(), deterministic ? ", deterministic" : "",
              MedianMs(on_gpu));
  return expected;
}

void TimeGrouping(int64_t batch, int64_t n, int64_t m, int64_t k, int64_t channels) {
  const Tensor indices = Time({"PointmtlKnn", {Cube(batch, n), Cube(batch, m)}, k})[0];
  const Tensor grouped = Time({"PointmtlGroup", {Values({batch, n, channels}), indices}})[0];
  for (const bool deterministic : {false, true}) {
    Time({"PointmtlGroupGrad", {grouped, indices}, n}, deterministic);
  }
}

void TimeInterpolation(int64_t batch, int64_t n, int64_t m, int64_t channels) {
  const Tensors near = Time({"PointmtlKnn", {Cube(batch, n), Cube(batch, m)}, 3});
  Time({"PointmtlInterpolate", {Values({batch, n, channels}), near[0], near[1]}});
  Time({"PointmtlInterpolateGrad", {Values({batch, m, channels}), near[0], near[1]}, n});
}

void TimeHsic(int64_t batch, int64_t count, int64_t n, int64_t channels) {
  const Tensor x = Values({batch, count, n, channels});
  const Tensor offsets = Time({"PointmtlHsic", {x}})[1];
  Time({"PointmtlHsicGrad", {x, offsets, Values({batch, count, count})}});
}

void TimeAll() {
  std::printf("| Kernel and inputs | ms |\n| --- | --- |\n");
  Time({"PointmtlFarthestPointSample", {Cube(8, 4096)}, 1024});
  Time({"PointmtlFarthestPointSample", {Cube(32, 1024)}, 512});
  TimeGrouping(32, 4096, 1024, 21, 64);
  TimeGrouping(32, 1024, 256, 21, 128);
  TimeGrouping(32, 256, 64, 21, 256);
  TimeGrouping(32, 64, 32, 21, 512);
  TimeGrouping(6, 40960, 40960, 32, 16);
  TimeInterpolation(8, 1024, 4096, 128);
  TimeHsic(8, 3, 512, 35);
  TimeHsic(8, 3, 512, 67);
  TimeHsic(8, 3, 256, 131);
  TimeHsic(8, 3, 64, 259);
  TimeHsic(8, 3, 4096, 9);
}

}  // namespace
}  // namespace pointmtl

int main() { pointmtl::TimeAll(); }
