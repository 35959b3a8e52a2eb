// The sum of a depthwise convolution's taps, which reaches the CPU as one long program. Interpreting that would pass
// over a tile several times for each tap.
#pragma once

#include "cpu/launch.h"

namespace fusible::cpu {

/// A part of a program: a sum of loads that lie alike, each times a load with one value for each column.
struct Taps {
  /// The numbers of the loads, in pairs.
  std::vector<int> values, weights;
};

/// Takes the longest such sum out of the region's program, which then reads it as one more load after the last.
std::optional<Taps> take_taps(Region& region);

/// As `TileCode::cycles`.
inline double cycles_of(const std::optional<Taps>& taps) {
  return taps ? static_cast<double>(taps->values.size()) / 4 : 0;
}

/// The sums at known sizes.
class TapReader {
 public:
  TapReader(const Region& region, const Taps& taps, const Sizes& sizes);

  /// Call it in each run, before `read`.
  void prepare(const Memory& memory);
  void read(int64_t first, int64_t count, float* to) const;

 private:
  const Region& region_;
  const Taps& taps_;
  Line rows_;
  int64_t columns_;
  std::vector<Line> weight_lines_;
  std::vector<const float*> values_;
  Tensor weights_;
  bool are_weights_current_ = false;
};

}  // namespace fusible::cpu
