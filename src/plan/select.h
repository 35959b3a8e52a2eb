// The ways to run a region, ranked by a cost model.
#pragma once

#include <vector>

#include "kernels/family.h"
#include "plan/backend.h"

namespace fusible {

/// Regions that give one result when run in order.
using Decomposition = std::vector<Region>;

/// Divides regions that run in order into groups, and gives the ways to run each group. The first way is always one
/// region. It adds the buffers that the others need; a buffer that no step uses takes no memory.
std::vector<std::vector<Decomposition>> decompose(std::span<const Region> regions, const Target& target,
                                                  FusedModel& model);

struct Alternative {
  std::vector<Step> steps;
  double predicted_us = 0;

  /// Its tactics.
  std::string to_string() const;
};

/// All alternatives at these sizes, best guess first. There is at least one.
std::vector<Alternative> rank_alternatives(std::span<const Decomposition> decompositions, const Target& target,
                                           const Sizes& sizes);

/// The steps of the best guess for regions that have no other way to run.
std::vector<Step> guess_steps(const Decomposition& regions, const Target& target, const Sizes& sizes);

/// The few alternatives that are worth timing.
std::vector<Alternative> shortlist(std::span<const Decomposition> decompositions, const Target& target,
                                   const Sizes& sizes);

/// With the cost of its launch.
double predict_us(const Step& step, const Target& target, const Sizes& sizes);

/// What a GPU's time counts as, in a choice. One call of a library keeps the whole plan out of a CUDA graph, and costs
/// more host time than all other steps.
double handicap_of(const Tactic& tactic);

}  // namespace fusible
