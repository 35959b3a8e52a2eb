#pragma once

#include "passes/region.h"

namespace fusible::cpu {

/// A region of independent elements, with its axes in the order in which its result lies, if more of its accesses are
/// contiguous then. A model's own order is often channels first, where its buffers have them last.
Region in_memory_order(Region region);

}  // namespace fusible::cpu
