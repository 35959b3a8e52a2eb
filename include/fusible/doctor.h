#pragma once

#include <string>
#include <vector>

#include "fusible/error.h"

namespace fusible {

/// One thing that fusible can use, and whether it is there.
struct Finding {
  std::string part;
  /// Its version and place, or what is wrong.
  std::string detail;
  /// How to get it. Empty if it is there and works.
  std::string remedy{};
};

/// Looks at the processor, NVIDIA's software, the GPUs and the cache. The last finding is of a small model, run on the
/// device that "auto" takes.
FUSIBLE_API std::vector<Finding> examine_installation();

}  // namespace fusible
