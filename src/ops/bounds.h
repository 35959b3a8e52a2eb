// Inequalities of sizes for type rules, as the equalities that a Requirement can hold.
#pragma once

#include "ir/op.h"

namespace fusible::ops {

/// Requires `excess <= 0`. `what` says what it counts.
inline void require_no_excess(Operands& in, const Dim& excess, std::string what) {
  in.require_size({max(excess, 0), 0, false, std::move(what)});
}

inline void require_never_negative(Operands& in, std::span<const Dim> shape) {
  for (const Dim& size : shape) {
    require(!size.is_constant() || size.value() >= 0, "the shape {} has a negative size", to_string(shape));
    in.require_size({size, max(size, 0), false, "a computed size"});
  }
}

}  // namespace fusible::ops
