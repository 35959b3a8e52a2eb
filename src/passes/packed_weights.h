// Products of few rows read 4-bit weights as they are, since reading them is all their time.
#pragma once

#include <vector>

#include "passes/region.h"

namespace fusible {

/// The weights lie in records of this size. kernels/packed/record.cuh has the rest.
constexpr int kRecordColumns = 16, kRecordDepth = 128, kRecordBytes = 1152;

/// Up to the first, unpacked weights are not worth their memory. Beyond the second, they are always faster.
constexpr int64_t kMostRowsForPackedAlone = 32, kMostRowsForPacked = 256;

/// For weights [N, K].
inline Dim count_records(const Dims& shape) {
  return ceil_div(shape[0], kRecordColumns) * ceil_div(shape[1], kRecordDepth);
}

/// Adds ways to run each group in which its products keep their weights packed. It appends the regions that pack them
/// to the model's.
void offer_packed_weights(FusedModel& model, std::vector<std::vector<std::vector<Region>>>& groups);

}  // namespace fusible
