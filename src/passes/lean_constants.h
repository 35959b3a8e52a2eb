// Exporters fold the casts and expansions of small weights. Undoing that gives their readers the same loads as before.
#pragma once

#include "passes/rewriter.h"

namespace fusible {

/// The 16-bit type of the graph's first inputs or weights, if they have one.
std::optional<DType> find_half_type(const Graph& graph);

/// A value with the same shape and elements, whose type may be `half` in place of float32, and which stores a row that
/// it repeats only once. It is `value` itself unless that is a layout of a constant.
Value lean_constant(Rewriter& rw, Value value, std::optional<DType> half);

}  // namespace fusible
