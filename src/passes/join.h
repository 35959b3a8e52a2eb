// Neighbouring regions as one. Whether that is faster is for the tuner to say.
#pragma once

#include <optional>

#include "passes/region.h"

namespace fusible {

/// One region that does both, if `rows` is a row program over the very rows that `product` stores. The product's own
/// store stays where `is_read_elsewhere`.
std::optional<Region> join_rows(const Region& product, const Region& rows, bool is_read_elsewhere);

/// A Chain, if the one result of `first` is the rows that `second` multiplies. Nothing else may read that result.
std::optional<Region> join_products(const Region& first, const Region& second);

}  // namespace fusible
