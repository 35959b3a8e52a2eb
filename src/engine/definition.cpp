#include "fusible/definition.h"

#include <cstring>

#include "compile/shape_ranges.h"
#include "engine/state.h"
#include "onnx/definition.h"
#include "onnx/import.h"
#include "onnx/origins.h"
#include "ops/ops.h"

namespace fusible {
namespace {

struct Replacement {
  std::string_view name;
  Tensor value;
};

// By the address of the old value, which tied weights share.
using Replacements = std::map<const void*, Replacement>;

Replacements match_weights(const Graph& graph, const NamedTensors& weights) {
  Replacements replacements;
  for (const Node& node : graph.nodes()) {
    const auto* constant = node.op.as<ops::Constant>();
    const auto given = constant != nullptr ? weights.find(constant->name) : weights.end();
    if (given == weights.end()) continue;
    const auto& [name, value] = *given;
    const Tensor& old = constant->value;
    require(value.dtype == old.dtype && value.shape == old.shape, "the weight '{}' is {} {}, but must be {} {}", name,
            name_of(value.dtype), to_string(value.shape), name_of(old.dtype), to_string(old.shape));
    require(value.device == Device{}, "the weight '{}' is on {}, but must be on the host", name, name_of(value.device));
    if (old.count() == 0) continue;
    const Replacement& first = replacements.try_emplace(old.data, Replacement{name, value}).first->second;
    require(first.value.data == value.data || std::memcmp(first.value.data, value.data, old.bytes()) == 0,
            "the weights '{}' and '{}' are tied, but their new values differ", first.name, name);
  }
  return replacements;
}

// Weights that get one tensor must not become tied by that.
void keep_apart(Replacements& replacements, std::span<const Tensor> old) {
  std::set<const void*> taken;
  for (const Tensor& tensor : old) {
    if (!replacements.contains(tensor.data)) taken.insert(tensor.data);
  }
  for (auto& [address, replacement] : replacements) {
    Tensor& value = replacement.value;
    if (taken.insert(value.data).second) continue;
    const Tensor copy = Tensor::allocate(value.dtype, value.shape);
    std::memcpy(copy.data, value.data, value.bytes());
    value = copy;
  }
}

}  // namespace

ModelInfo inspect(const Definition& definition, const Options& options) {
  const onnx::Model source = onnx::to_model(definition);
  Model model{onnx::import_model(source, options.warn)};
  model.origins = onnx::find_origins(source, model.graph);
  for (const auto& [name, value] : definition.weights) model.weights.insert(name);
  const Graph& graph = model.graph;
  return {.inputs = describe_values(graph, graph.inputs),
          .outputs = describe_values(graph, graph.outputs),
          .model = std::make_shared<const Model>(std::move(model))};
}

bool takes_shapes(const ModelInfo& model, const NamedShapes& shapes) {
  const Graph& graph = model.model->graph;
  try {
    solve_sizes(graph, complete_shapes(graph, shapes, Sizes(graph.symbols.size(), 1)));
  } catch (const Error&) {
    return false;
  }
  return true;
}

// All passes run again, so nothing that they drew from an old value survives. The cache answers for the rest.
Engine refit(const Engine& engine, const NamedTensors& weights) {
  Model model = model_of(engine);
  require(!model.weights.empty() || weights.empty(),
          "this engine has no weights that can be replaced; one that was compiled from a module has");
  for (const auto& [name, value] : weights) require(model.weights.contains(name), "the model has no weight '{}'", name);
  Replacements replacements = match_weights(model.graph, weights);
  GraphText text = print_graph(model.graph);
  keep_apart(replacements, text.tensors);
  for (Tensor& tensor : text.tensors) {
    const auto found = replacements.find(tensor.data);
    if (found != replacements.end() && tensor.count() > 0) tensor = found->second.value;
  }
  model.graph = parse_graph(text);
  const Options options{.device = name_of(engine.device()), .target = model.target};
  return compile(ModelInfo{.model = std::make_shared<const Model>(std::move(model))}, options);
}

}  // namespace fusible
