#pragma once

#include "passes/region.h"

namespace fusible {

/// Two ways to one result: by a native product, and by one with 16-bit operands that are unpacked from its own.
struct Fp4Check {
  /// It reads what the ways read, apart from constants, and stores their result.
  Region ends;
  std::vector<Region> native, plain;
};

/// Adds the buffers that the check needs.
Fp4Check make_fp4_check(const Region& native, FusedModel& model);

}  // namespace fusible
