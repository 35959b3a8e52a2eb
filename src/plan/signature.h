#pragma once

#include <string>

#include "passes/region.h"

namespace fusible {

/// The problem that a kernel is generated from, at these sizes. It holds no name and no constant's value.
std::string signature_of(const Region& region, const Sizes& sizes);

/// "rnn", "gemm", "gather", "reduce", "pointwise" or "copy".
std::string_view kind_of(const Region& region);

}  // namespace fusible
