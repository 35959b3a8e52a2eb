// Assignments to a slice, as in `cache[1] = h`, which exporters spell as a scatter at constant indices.
#pragma once

#include "ops/builder.h"

namespace fusible {

/// `x` with `updates` at the points that the rows of `indices` list, as a concatenation. Steps can then store their
/// results in place, and a chain of assignments copies only what none of them replaces. Nothing unless the points are
/// known, and are all of `x`, in order, but for a range of one axis.
std::optional<Value> add_slice_assignment(Builder& b, Value x, Value indices, Value updates);

}  // namespace fusible
