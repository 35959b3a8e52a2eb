// Finds recurrences in the spellings that are not an op of their own.
#pragma once

#include "passes/rewriter.h"

namespace fusible {

/// A loop over a cell becomes a Recurrence, and another short loop is written out. It also looks into regions.
Graph resolve_loops(const Graph& graph);

/// For a graph without control ops: a cell that is written out for three steps or more becomes a Recurrence.
/// Nothing if there is none.
std::optional<Graph> roll_up_cells(const Graph& graph, RemovalLog& log);

}  // namespace fusible
