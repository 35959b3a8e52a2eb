// The order of the steps follows from what reads what, not from the order in which a model happens to list its nodes.
#pragma once

#include "passes/rewriter.h"

namespace fusible {

/// Puts each node just before its first use.
Graph order_nodes(const Graph& graph, RemovalLog& log);

}  // namespace fusible
