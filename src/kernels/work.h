// What a region must do, whichever kernel does it.
#pragma once

#include "kernels/family.h"

namespace fusible {

/// What the shortest kernel takes: a read, and then a write.
constexpr double kMemoryLatencyUs = 1.0;

struct Work {
  double flops = 0;
  /// Each element read or written once.
  double bytes = 0;
  /// The time that each would take alone, on the whole device.
  double compute_us = 0, memory_us = 0;
};

Work count_work(const Problem& problem);

/// What the operands of the region's products run in, if it has any.
std::optional<Operand> operand_of(const Region& region);

/// Of one multiprocessor in one clock.
double flops_per_clock(const Target& target, Operand operand);

}  // namespace fusible
