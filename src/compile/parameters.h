#pragma once

#include "ir/graph.h"

namespace fusible {

/// Single numbers and tables of indices are no parameters, and packed weights count by their codes.
int64_t count_parameters(const Graph& imported);

}  // namespace fusible
