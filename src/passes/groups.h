// Decides which nodes share a kernel.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace fusible {

/// A kernel's arguments and its compile time grow with its tensors.
constexpr std::size_t kMostGroupInputs = 96;

/// For each node, the nodes that are computed in its kernel, in order and ending with itself. The list is empty for a
/// node that is computed in a later node's kernel. A group is a tree of maps with at most one anchor at a leaf.
/// Its last node may be a Reduce. A row program shares no group with a product.
std::vector<std::vector<int>> group_nodes(const Graph& graph, const std::vector<bool>& is_constant);

}  // namespace fusible
