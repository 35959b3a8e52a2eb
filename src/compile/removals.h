#pragma once

#include "passes/region.h"
#include "passes/rewriter.h"

namespace fusible {

/// Completes the rewrites' log, so that it gives a reason for each node of the model that is in no step of a call, and
/// for no other.
RemovalLog explain_removals(const Graph& imported, const FusedModel& model, RemovalLog log);

}  // namespace fusible
