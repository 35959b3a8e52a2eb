#pragma once

#include "compile/lower.h"
#include "fusible/report.h"
#include "ir/origins.h"

namespace fusible {

/// It has only what it says of the target.
PlanReport empty_plan(const Target& target);

/// Of one straight graph.
PlanReport describe(const LoweredModel& model, std::span<const Step> steps, const Sizes& sizes);

/// Gives the plan of a whole model its layers' names, and the nodes that no graph of it holds. `with_control` is the
/// graph as imported if that has control ops, and else empty.
PlanReport finish_plan(PlanReport plan, const Graph& with_control, const Origins& origins);

}  // namespace fusible
