#include <cstring>

#include "common/simd.h"
#include "group/group.h"

namespace pointmtl {
namespace {

constexpr int64_t kBytesPerTask = 1 << 18;

}  // namespace

template <>
void Group::RunOnCpu<kIsa>(const Threads& threads) const {
  threads.ForEachRange(
      batch * num_edges, kBytesPerTask / row_bytes, [&](int64_t edge, int64_t end) {
        for (int64_t b = edge / num_edges; edge < end; ++b) {
          const char* cloud = static_cast<const char*>(features) + b * num_points * row_bytes;
          for (const int64_t stop = Min(end, (b + 1) * num_edges); edge < stop; ++edge) {
            std::memcpy(static_cast<char*>(grouped) + edge * row_bytes,
                        cloud + ClampIndex(indices[edge], num_points) * row_bytes, row_bytes);
          }
        }
      });
}

}  // namespace pointmtl
