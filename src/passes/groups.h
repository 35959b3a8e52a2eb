// Decides which nodes share a kernel.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace fusible {

/// For each node, the nodes that are computed in its kernel, in order and ending with itself. The list is empty for a
/// node that is computed in a later node's kernel. A group is a tree of maps with at most one anchor at a leaf.
std::vector<std::vector<int>> group_nodes(const Graph& graph, const std::vector<bool>& is_constant);

}  // namespace fusible
