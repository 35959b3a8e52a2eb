#include "compile/shape_ranges.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

namespace fusible {
namespace {

bool is_at_most(std::span<const int64_t> low, std::span<const int64_t> high) {
  return std::ranges::equal(low, high, std::less_equal());
}

// Exporters often give each input its own name for one batch size, and the graph then requires them to be equal.
void follow_requirements(const Graph& graph, std::vector<bool> known, Sizes& sizes) {
  const auto follow = [&](const Dim& unknown, const Dim& other) {
    const auto symbol = unknown.as_symbol();
    const auto source = other.as_symbol();
    if (!symbol || known[*symbol] || !(other.is_constant() || (source && known[*source]))) return false;
    sizes[*symbol] = other.evaluate(sizes);
    known[*symbol] = true;
    return true;
  };
  for (bool changed = true; changed;) {
    changed = std::ranges::any_of(graph.requirements, [&](const Requirement& requirement) {
      return follow(requirement.got, requirement.wanted) || follow(requirement.wanted, requirement.got);
    });
  }
}

}  // namespace

std::vector<Shape> complete_shapes(const Graph& graph, const NamedShapes& given, Sizes fallback) {
  std::vector<bool> known(fallback.size());
  for (const auto& [name, shape] : given) {
    const auto input = std::ranges::find(graph.inputs, name, &NamedValue::name);
    require(input != graph.inputs.end(), "a shape is given for '{}', but the model's inputs are '{}'", name,
            fmt::join(graph.inputs | std::views::transform(&NamedValue::name), "', '"));
    const Dims& declared = graph.type(input->value).shape;
    for (std::size_t axis = 0; axis < std::min(shape.size(), declared.size()); ++axis) {
      if (const auto symbol = declared[axis].as_symbol()) {
        fallback[*symbol] = shape[axis];
        known[*symbol] = true;
      }
    }
  }
  follow_requirements(graph, std::move(known), fallback);
  std::vector<Shape> shapes;
  for (const auto& [name, value] : graph.inputs) {
    shapes.push_back(given.contains(name) ? given.at(name) : evaluate(graph.type(value).shape, fallback));
  }
  return shapes;
}

bool SizeRange::contains(const Sizes& sizes) const {
  return is_known && is_at_most(least, sizes) && is_at_most(sizes, most);
}

SizeRange solve_range(const Graph& graph, const std::map<std::string, ShapeRange>& shapes) {
  const Sizes ones(graph.symbols.size(), 1);
  const auto is_fixed = [&](const NamedValue& input) { return is_static(graph.type(input.value).shape); };
  if (shapes.empty()) return {ones, ones, ones, std::ranges::all_of(graph.inputs, is_fixed)};
  const auto solve = [&](Shape ShapeRange::* which) {
    NamedShapes given;
    for (const auto& [name, range] : shapes) given[name] = range.*which;
    return solve_sizes(graph, complete_shapes(graph, given, ones));
  };
  const SizeRange sizes{solve(&ShapeRange::least), solve(&ShapeRange::usual), solve(&ShapeRange::most)};
  for (const auto& [name, range] : shapes) {
    require(is_at_most(range.least, range.usual) && is_at_most(range.usual, range.most),
            "the shapes of input '{}' must grow from least to usual to most, but are {}, {} and {}", name,
            to_string(range.least), to_string(range.usual), to_string(range.most));
  }
  return sizes;
}

}  // namespace fusible
