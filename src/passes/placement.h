// Chooses where computed values are stored, so that the layout ops after them cost nothing.
#pragma once

#include <map>

#include "ir/graph.h"
#include "passes/region.h"

namespace fusible {

struct Placement {
  /// Where a value must be stored. Those that are not here may go anywhere.
  std::map<Value, Access> places;
  /// The caller's buffer for each of the graph's outputs.
  std::vector<Access> outputs;
};

/// Works back from the users that need one layout (outputs, concatenations, products, windows) through reshapes,
/// transposes and concatenations to the node that computes the elements. Adds the buffers to `model`.
Placement place_values(const Graph& graph, const std::vector<bool>& is_constant, FusedModel& model);

/// The part of a concatenation's result that each input fills. Empty if `whole` cannot be cut there.
std::vector<Access> split_concat(const Graph& graph, const Node& concat, const Access& whole);

inline Buffer::Role role_of_result(bool is_constant) {
  return is_constant ? Buffer::Role::kDerived : Buffer::Role::kTemporary;
}

}  // namespace fusible
