#pragma once

#include "fusible/error.h"

namespace fusible {

/// Every thread that is inside fusible calls `check` at each step of a loop, each node of the reference, and each stage
/// of a build. What `check` throws ends that call, and leaves the engine usable. Null, the default, checks nothing.
FUSIBLE_API void set_interrupt_check(void (*check)());

/// Calls it.
FUSIBLE_API void check_for_interrupt();

}  // namespace fusible
