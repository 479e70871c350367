// Conversions between TensorFlow's types and errors and those of the kernels.
#pragma once

#include <stdexcept>

#include "absl/status/status.h"
#include "bindings/operations.h"
#include "tensorflow/core/framework/tensor_shape.h"
#include "tensorflow/core/framework/types.h"

namespace pointmtl {

// In the order of DType.
constexpr tensorflow::DataType kTensorFlowTypes[] = {tensorflow::DT_FLOAT, tensorflow::DT_HALF,
                                                     tensorflow::DT_BFLOAT16, tensorflow::DT_INT32};

inline tensorflow::DataType ToTensorFlow(DType type) {
  return kTensorFlowTypes[static_cast<int>(type)];
}

inline Array ToArray(tensorflow::DataType type, const tensorflow::TensorShape& shape,
                     void* data = nullptr) {
  const auto* found = std::find(std::begin(kTensorFlowTypes), std::end(kTensorFlowTypes), type);
  const auto lengths = shape.dim_sizes();
  return {static_cast<DType>(found - kTensorFlowTypes), {lengths.begin(), lengths.end()}, data};
}

// Runs `body`, which returns a status or throws.
template <typename Body>
absl::Status Guarded(Body body) {
  try {
    return body();
  } catch (const std::invalid_argument& error) {
    return absl::InvalidArgumentError(error.what());
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("A point-cloud op ran out of host memory.");
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

}  // namespace pointmtl
