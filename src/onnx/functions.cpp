#include "onnx/functions.h"

#include <algorithm>

#include "ir/graph.h"

namespace fusible::onnx {
namespace {

void substitute(ModelGraph& graph, const Attributes& given, const Names& absent) {
  for (ModelNode& node : graph.nodes) {
    for (std::string_view& input : node.inputs) {
      if (std::ranges::count(absent, input) > 0) input = {};
    }
    for (auto& [name, attribute] : node.attributes) {
      auto* subgraphs = std::get_if<std::vector<ModelGraph>>(&attribute);
      for (std::size_t i = 0; subgraphs != nullptr && i < subgraphs->size(); ++i)
        substitute((*subgraphs)[i], given, absent);
    }
    for (const auto& [name, reference] : node.references) {
      if (given.contains(reference)) node.attributes[name] = given.at(reference);
    }
  }
}

// The import refuses recursion, and nesting that is too deep. Here they count as nothing.
int64_t count_nodes(const Model& model, const ModelGraph& graph, int depth,
                    std::map<const ModelFunction*, int64_t>& counted) {
  int64_t count = std::ssize(graph.nodes);
  if (depth > kDeepestRegion) return count;
  for (const ModelNode& node : graph.nodes) {
    if (const ModelFunction* function = find_function(model, node)) {
      const auto [entry, is_new] = counted.try_emplace(function, 0);
      if (is_new) entry->second = count_nodes(model, function->body, depth + 1, counted);
      count += entry->second;
    }
    for (const ModelGraph* subgraph : subgraphs_of(node)) count += count_nodes(model, *subgraph, depth + 1, counted);
  }
  return std::min(count, int64_t{kMostNodes} + 1);
}

}  // namespace

int64_t count_inlined_nodes(const Model& model) {
  std::map<const ModelFunction*, int64_t> counted;
  return count_nodes(model, model.graph, 0, counted);
}

const ModelFunction* find_function(const Model& model, const ModelNode& node) {
  const auto found = model.functions.find({node.domain, node.op_type, node.overload});
  return found != model.functions.end() ? &found->second : nullptr;
}

ModelGraph specialize(const ModelFunction& function, const ModelNode& caller) {
  ModelGraph body = function.body;
  require(caller.inputs.size() <= body.inputs.size(), "has {} inputs, but the function takes {}", caller.inputs.size(),
          body.inputs.size());
  Names absent;
  body.inputs.clear();
  for (std::size_t i = 0; i < function.body.inputs.size(); ++i) {
    const ModelInput& input = function.body.inputs[i];
    if (i < caller.inputs.size() && !caller.inputs[i].empty()) {
      body.inputs.push_back(input);
    } else {
      absent.push_back(input.name);
    }
  }
  Attributes given = caller.attributes;
  given.insert(function.defaults.begin(), function.defaults.end());
  substitute(body, given, absent);
  return body;
}

}  // namespace fusible::onnx
