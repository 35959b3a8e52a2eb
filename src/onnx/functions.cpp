#include "onnx/functions.h"

#include <algorithm>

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

}  // namespace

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
