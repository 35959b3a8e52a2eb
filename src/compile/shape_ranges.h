// From the shapes that a user declares to values of a graph's symbols.
#pragma once

#include <map>
#include <string>

#include "fusible/engine.h"
#include "ir/graph.h"

namespace fusible {

/// A shape for each input: the given one, else what the given ones imply, else that at `fallback`.
std::vector<Shape> complete_shapes(const Graph& graph, const NamedShapes& given, Sizes fallback);

struct SizeRange {
  Sizes least, usual, most;
  /// False where the model has dynamic sizes and nothing is known of them. The sizes are then 1.
  bool is_known = true;

  bool contains(const Sizes& sizes) const;
};

/// Refuses a name that is no input's, a shape that the model does not allow, and a range that is out of order.
SizeRange solve_range(const Graph& graph, const std::map<std::string, ShapeRange>& shapes);

}  // namespace fusible
