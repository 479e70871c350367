// Runs the kernels without TensorFlow, on arrays of exactly their size, so that sanitizers see
// every stray access.
#pragma once

#include <cmath>
#include <cstring>
#include <memory>
#include <random>
#include <thread>

#include "bindings/operations.h"

#ifdef POINTMTL_WITH_CUDA
#include "common/gpu.cuh"
#endif

namespace pointmtl {

constexpr int kPoison = 0xff;  // NaN as a float, and -1 as an index.

// An array that owns its host memory.
struct Tensor : Array {
  std::shared_ptr<char[]> memory;

  Tensor(DType type, Shape shape) : Array{type, shape}, memory(new char[bytes()]) {
    data = std::memset(memory.get(), kPoison, bytes());
  }

  size_t bytes() const { return size() * ByteWidth(type); }

  double Get(int64_t i) const {
    if (type == DType::kInt32) return static_cast<const int32_t*>(data)[i];
    float value = 0;
    WithFloatType(type, [&](auto zero) { value = Widen(static_cast<decltype(zero)*>(data)[i]); });
    return value;
  }

  void Set(int64_t i, double value) {
    if (type == DType::kInt32) return void(static_cast<int32_t*>(data)[i] = value);
    WithFloatType(type, [&](auto zero) { Narrow(value, static_cast<decltype(zero)*>(data) + i); });
  }
};

using Tensors = std::vector<Tensor>;

// One call of an operation.
struct Call {
  const char* name;
  Tensors inputs;
  int64_t count = 0;

  Tensors AllocateOutputs() const {
    Tensors outputs;
    for (const Array& planned : FindOperation(name).PlanOutputs(ViewsOf(inputs), count)) {
      outputs.emplace_back(planned.type, planned.shape);
    }
    return outputs;
  }

  // The name, the shapes of the inputs, and the count if there is one.
  std::string Describe() const {
    std::string text = name;
    for (const Tensor& input : inputs) {
      for (size_t axis = 0; axis < input.shape.size(); ++axis) {
        text += (axis ? "x" : " ") + std::to_string(input.shape[axis]);
      }
    }
    return count ? text + " " + std::to_string(count) : text;
  }

  static Arrays ViewsOf(const Tensors& tensors) { return {tensors.begin(), tensors.end()}; }
};

inline Tensors RunOnCpu(const Call& call, int num_threads) {
  const Tensors outputs = call.AllocateOutputs();
  std::vector<std::thread> workers;
  const Threads threads(num_threads,
                        [&](std::function<void()> task) { workers.emplace_back(task); });
  FindOperation(call.name)
      .Bind(Call::ViewsOf(call.inputs), Call::ViewsOf(outputs))
      .run_on_cpu(threads);
  for (std::thread& worker : workers) worker.join();
  return outputs;
}

#ifdef POINTMTL_WITH_CUDA
// A call whose arrays are on the GPU.
class GpuCall {
 public:
  GpuCall(const Call& call, bool deterministic)
      : deterministic_(deterministic), outputs_(call.AllocateOutputs()) {
    Arrays inputs = Call::ViewsOf(call.inputs);
    for (size_t i = 0; i < inputs.size(); ++i) {
      const bool repeats_first = i > 0 && call.inputs[i].data == call.inputs[0].data;
      inputs[i].data = repeats_first ? inputs[0].data : Upload(call.inputs[i]);
    }
    for (const Tensor& output : outputs_) {
      device_outputs_.push_back({output.type, output.shape, Upload(output)});
    }
    kernel_ = FindOperation(call.name).Bind(inputs, device_outputs_);
    workspace_ = Allocate(kernel_.gpu_workspace_bytes(deterministic));
  }

  void Enqueue(cudaStream_t stream) const {
    kernel_.run_on_gpu(stream, workspace_, deterministic_);
  }

  Tensors Download() const {
    Check(cudaDeviceSynchronize());
    for (size_t i = 0; i < outputs_.size(); ++i) {
      Check(cudaMemcpy(outputs_[i].data, device_outputs_[i].data, outputs_[i].bytes(),
                       cudaMemcpyDeviceToHost));
    }
    return outputs_;
  }

 private:
  void* Allocate(size_t bytes) {
    void* memory = nullptr;
    Check(cudaMalloc(&memory, bytes));
    allocations_.emplace_back(memory, cudaFree);
    Check(cudaMemset(memory, kPoison, bytes));
    return memory;
  }

  void* Upload(const Tensor& tensor) {
    void* memory = Allocate(tensor.bytes());
    Check(cudaMemcpy(memory, tensor.data, tensor.bytes(), cudaMemcpyHostToDevice));
    return memory;
  }

  bool deterministic_;
  Tensors outputs_;
  Arrays device_outputs_;
  Kernel kernel_;
  void* workspace_;
  std::vector<std::shared_ptr<void>> allocations_;
};
#endif

// The norm of the difference over the norm of `expected`; NaN if either holds one.
inline double RelativeError(const Tensor& found, const Tensor& expected) {
  double error = 0, norm = 1e-30;
  for (int64_t i = 0, size = expected.size(); i < size; ++i) {
    const double value = expected.Get(i), difference = found.Get(i) - value;
    error += difference * difference;
    norm += value * value;
  }
  return std::sqrt(error / norm);
}

}  // namespace pointmtl
