// The plans of models with control flow, or with sizes that depend on data.
#pragma once

#include <algorithm>
#include <functional>

#include "fusible/report.h"
#include "kernels/target.h"
#include "ops/flow.h"

namespace fusible {

/// A segment's other symbols are 1, whatever they are in the model.
Sizes sizes_of(const Segment& segment, const Sizes& all);

bool all_hold(const auto& requirements, const Sizes& sizes) {
  return std::ranges::all_of(requirements, [&](const Requirement& requirement) { return requirement.holds(sizes); });
}

using DescribeSegment = std::function<PlanReport(int segment, const Sizes& sizes)>;

/// The plans of the segments that can run at these shapes, with a step for each place where the host decides. Sizes
/// that depend on data are taken to be 1, or the least that the segment allows.
PlanReport describe_flow(const CutGraph& cut, const Target& target, std::span<const Shape> input_shapes,
                         const DescribeSegment& describe_segment);

/// Puts a plan's steps after those of `whole`, with the figures of so many runs.
void append_plan(PlanReport& whole, PlanReport part, int64_t runs = 1);

/// The step of a profile that has what a whole run takes beyond its segments.
StepReport describe_host(const Flow& flow);

}  // namespace fusible
