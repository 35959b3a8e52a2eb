// The ways to run a region, ranked by a cost model.
#pragma once

#include <vector>

#include "kernels/family.h"
#include "plan/backend.h"

namespace fusible {

/// Regions that give one result when run in order.
using Decomposition = std::vector<Region>;

/// The region itself and, for a product on a GPU, its bare sums followed by its program, which a library can run.
/// It adds the buffers that these need; a buffer that no step uses takes no memory.
std::vector<Decomposition> decompose(const Region& region, const Target& target, FusedModel& model);

struct Alternative {
  std::vector<Step> steps;
  double predicted_us = 0;

  /// Its tactics.
  std::string to_string() const;
};

/// All alternatives at these sizes, best guess first. There is at least one.
std::vector<Alternative> rank_alternatives(std::span<const Decomposition> decompositions, const Target& target,
                                           const Sizes& sizes);

/// The few of a ranking that are worth timing.
std::vector<Alternative> shortlist(std::vector<Alternative> ranked);

/// With the cost of its launch.
double predict_us(const Step& step, const Target& target, const Sizes& sizes);

}  // namespace fusible
