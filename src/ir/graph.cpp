#include "ir/graph.h"

#include <algorithm>

namespace fusible {
namespace {

Operands operands_of(const Graph& graph, const Node& node) {
  Operands operands;
  for (const Value input : node.inputs) operands.types.push_back(graph.type(input));
  for (const Graph& region : node.regions) {
    auto& types = operands.regions.emplace_back();
    for (const NamedValue& output : region.outputs) types.push_back(region.type(output.value));
  }
  return operands;
}

void check_limits(const TensorType& type) {
  require(type.rank() <= kMaxRank, "rank {} is above the limit of {}", type.rank(), kMaxRank);
  int64_t bytes = static_cast<int64_t>(size_of(type.dtype));
  for (const Dim& size : type.shape) {
    if (!size.is_constant()) continue;
    require(size.value() >= 0, "the shape {} has a negative size", to_string(type.shape));
    bytes = checked_multiply(bytes, size.value());
  }
}

}  // namespace

void Requirements::add(Requirement requirement, std::span<const std::string> sources) {
  const Dims formula{requirement.got, requirement.wanted, requirement.broadcasts ? 1 : 0};
  if (!formulas_.insert(to_string(formula)).second) return;
  if (!sources.empty()) requirement.what = fmt::format("at node '{}', {}", sources[0], requirement.what);
  list_.push_back(std::move(requirement));
}

Value Graph::add(Node node) {
  require(nodes_.size() < kMostNodes, "the model has more than the limit of {} nodes", kMostNodes);
  Operands operands = operands_of(*this, node);
  node.types = node.op.infer(operands);
  std::ranges::for_each(node.types, check_limits);
  for (Requirement& requirement : operands.requirements) requirements.add(std::move(requirement), node.sources);
  nodes_.push_back(std::move(node));
  return {static_cast<int>(nodes_.size()) - 1, 0};
}

Sizes solve_sizes(const Graph& graph, std::span<const Shape> input_shapes) {
  require(input_shapes.size() == graph.inputs.size(), "the model takes {} inputs, but got {}", graph.inputs.size(),
          input_shapes.size());
  Sizes sizes(graph.symbols.size(), 1);
  std::vector<const std::string*> fixed_by(sizes.size());
  for (std::size_t i = 0; i < input_shapes.size(); ++i) {
    const auto& [name, value] = graph.inputs[i];
    const Dims& declared = graph.type(value).shape;
    const Shape& shape = input_shapes[i];
    const auto refuse = [&, &name = name](const std::string& detail) {
      fail("input '{}' has the shape {}, but the model takes {}{}", name, to_string(shape),
           to_string(declared, graph.symbols), detail);
    };
    if (shape.size() != declared.size()) refuse("");
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const auto symbol = declared[axis].as_symbol();
      if (shape[axis] < 0 || (declared[axis].is_constant() && declared[axis] != shape[axis])) refuse("");
      if (!symbol) continue;
      if (fixed_by.at(*symbol) != nullptr && sizes[*symbol] != shape[axis]) {
        refuse(fmt::format(", and {} is {} in input '{}'", graph.symbols[*symbol], sizes[*symbol], *fixed_by[*symbol]));
      }
      sizes[*symbol] = shape[axis];
      fixed_by[*symbol] = &name;
    }
  }
  in_context("the inputs' shapes do not fit the model", [&] {
    for (std::size_t i = 0; i < input_shapes.size(); ++i) {
      const auto& [name, value] = graph.inputs[i];
      require(evaluate(graph.type(value).shape, sizes) == input_shapes[i], "the sizes of '{}' follow from others",
              name);
    }
    for (const Requirement& requirement : graph.requirements) requirement.check(sizes);
  });
  return sizes;
}

}  // namespace fusible
