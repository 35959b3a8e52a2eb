// A norm or a softmax as the epilogue of the product before it.
#pragma once

#include <optional>

#include "passes/region.h"

namespace fusible {

/// One region that does both, if `rows` is a row program over the very rows that `product` stores. The product's own
/// store stays where `is_read_elsewhere`.
std::optional<Region> join_rows(const Region& product, const Region& rows, bool is_read_elsewhere);

}  // namespace fusible
