#include "onnx/definition.h"

namespace fusible::onnx {
namespace {

Names view(const std::vector<std::string>& names) { return {names.begin(), names.end()}; }

template <class Number>
std::vector<Number> view(const std::vector<Number>& numbers) {
  return numbers;
}

ModelInput to_input(const Definition::Input& input) {
  std::vector<ModelInput::Axis> shape;
  for (const auto& size : input.shape) {
    const auto* name = std::get_if<std::string>(&size);
    require(name != nullptr || std::get<int64_t>(size) >= 0, "input '{}' has a negative size", input.name);
    shape.push_back(name != nullptr ? ModelInput::Axis{.name = *name} : ModelInput::Axis{std::get<int64_t>(size)});
  }
  return {.name = input.name, .element_type = to_element_type(input.dtype), .shape = std::move(shape)};
}

ModelNode to_node(const Definition::Node& node) {
  ModelNode result{.name = node.name, .op_type = node.op, .inputs = view(node.inputs), .outputs = view(node.outputs)};
  for (const auto& [name, attribute] : node.attributes) {
    result.attributes[name] = std::visit([](const auto& list) -> Attribute { return view(list); }, attribute);
  }
  return result;
}

void add_tensors(ModelGraph& graph, const NamedTensors& tensors, bool are_replaceable) {
  for (const auto& [name, tensor] : tensors) {
    require(tensor.device == Device{}, "'{}' is on {}, but must be on the host", name, name_of(tensor.device));
    graph.initializers.push_back(
        {.name = name, .load = [kept = &tensor] { return *kept; }, .is_replaceable = are_replaceable});
  }
}

}  // namespace

Model to_model(const Definition& definition) {
  Model model{.opset = Definition::kOpset};
  for (const Definition::Input& input : definition.inputs) model.graph.inputs.push_back(to_input(input));
  add_tensors(model.graph, definition.constants, /*are_replaceable=*/false);
  add_tensors(model.graph, definition.weights, /*are_replaceable=*/true);
  for (const Definition::Node& node : definition.nodes) model.graph.nodes.push_back(to_node(node));
  model.graph.outputs = view(definition.outputs);
  return model;
}

}  // namespace fusible::onnx
