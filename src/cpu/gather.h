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
  Line data_, indices_;
  int64_t size_, stride_;
};

}  // namespace fusible::cpu
