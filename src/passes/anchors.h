// Puts each op that is more than a map into the form that region.h describes.
#pragma once

#include "ir/graph.h"
#include "passes/region.h"

namespace fusible {

/// Sets the anchor of a region whose operands are the node's inputs, and whose domain, loads and stores have the shape
/// of the node's result.
void set_anchor(Region& region, const Node& node);

/// Whether the anchor can read its first operand through this view. A gathered or padded axis needs one stride.
bool can_read(const Op& op, const View& first_operand);

/// Gives a region with a row program the domain [rows, columns].
void set_rows(Region& region);

}  // namespace fusible
