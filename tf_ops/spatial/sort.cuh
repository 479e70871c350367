#pragma once

#include "common/gpu.cuh"

namespace pointmtl {

// Sorts each row of `keys`, which is [num_rows, size], ascending and in place.
void SortRows(const Gpu& gpu, uint64_t* keys, int64_t num_rows, int32_t size);

}  // namespace pointmtl
