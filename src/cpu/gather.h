#pragma once

#include "cpu/launch.h"

namespace fusible::cpu {

/// The elements of an `anchor::Gather` at known sizes.
class GatherReader {
 public:
  GatherReader(const Region& region, const Sizes& sizes)
      : data_(region.operands[0].view.axes, sizes),
        indices_(region.operands[1].view.axes, sizes),
        size_(region.as<anchor::Gather>()->size.evaluate(sizes)),
        stride_(region.as<anchor::Gather>()->stride.evaluate(sizes)) {}

  /// At most a tile.
  Outcome read(const Memory& memory, int64_t first, int64_t count, Pointer to) const;

 private:
  // From this many elements with one index on, they are worth copying together.
  static constexpr int64_t kShortestRow = 8;

  Outcome read_rows(const Memory& memory, int64_t first, int64_t count, Pointer to) const;
  bool is_outside(int64_t index) const { return index < -size_ || index >= size_; }
  int64_t offset_of(int64_t index) const {
    return std::clamp<int64_t>(index < 0 ? index + size_ : index, 0, size_ - 1) * stride_;
  }

  Line data_, indices_;
  int64_t size_, stride_;
};

}  // namespace fusible::cpu
