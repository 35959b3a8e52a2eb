#pragma once

#include "fusible/report.h"
#include "ir/origins.h"
#include "passes/region.h"
#include "passes/rewriter.h"

namespace fusible {

/// Completes the rewrites' log, so that it gives a reason for each node of the model that is in no step of a call, and
/// for no other.
RemovalLog explain_removals(const Graph& imported, const FusedModel& model, RemovalLog log);

/// One entry for each reason.
std::vector<Removal> group_removals(const RemovalLog& log);

/// Makes the plan list each node of the model that is in none of its steps, once. It lacks those that the import
/// dropped, and those of `with_control` that reached none of its segments. That graph is empty for other models.
void list_absent_nodes(const Graph& with_control, const Origins& origins, PlanReport& plan);

}  // namespace fusible
