#include "onnx/import.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "onnx/call.h"
#include "onnx/read_model.h"
#include "onnx/repairs.h"
#include "ops/layout.h"
#include "ops/sources.h"

namespace fusible::onnx {
namespace {

constexpr int64_t kOldestOpset = 7;
constexpr int64_t kNewestOpset = 24;

bool is_supported(const ModelNode& node) {
  return is_quantization(node) || (node.domain.empty() && supported_ops().contains(node.op_type));
}

// The names of the nodes of each op.
using Uses = std::map<std::string, std::vector<std::string>>;

void find_unsupported(const ModelGraph& graph, Uses& uses) {
  for (const ModelNode& node : graph.nodes) {
    if (!is_supported(node)) {
      uses[fmt::format("{}{}{}", node.domain, node.domain.empty() ? "" : ".", node.op_type)].push_back(
          name_of(node, graph));
    }
    for (const ModelGraph* subgraph : subgraphs_of(node)) find_unsupported(*subgraph, uses);
  }
}

// Lists all the model's unsupported ops if this graph has one. One in a branch that is never taken does no harm.
void check_ops(const ModelGraph& graph, const Model& model) {
  if (std::ranges::all_of(graph.nodes, is_supported)) return;
  Uses uses;
  find_unsupported(model.graph, uses);
  std::vector<std::string> parts;
  for (const auto& [op, nodes] : uses) {
    const std::string others = nodes.size() > 1 ? fmt::format(" and {} more", nodes.size() - 1) : "";
    parts.push_back(fmt::format("{} (node '{}'{})", op, nodes[0], others));
  }
  fail("the model has unsupported ops: {}", fmt::join(parts, ", "));
}

class Importer {
 public:
  Importer(const Model& model, const Warn& warn) : model_(model), warn_(warn ? warn : [](std::string_view) {}) {}

  Graph run() && {
    const ModelGraph& source = model_.graph;
    check_ops(source, model_);
    check_opset();
    Scope scope(source, builder_, nullptr);
    for (const ModelInput& input : source.inputs) {
      if (!scope.defines(input.name)) scope.define(input.name, add_input(input));
    }
    const Values outputs = add_nodes(source, scope);
    require(!outputs.empty(), "the model has no outputs");
    std::set<std::string_view> seen;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (seen.insert(source.outputs[i]).second) graph_.outputs.push_back({std::string(source.outputs[i]), outputs[i]});
    }
    repairs_.report(warn_);
    return std::move(graph_);
  }

 private:
  void check_opset() const {
    require(model_.opset >= kOldestOpset, "the model has opset {}, and the oldest that is supported is {}",
            model_.opset, kOldestOpset);
    if (model_.opset <= kNewestOpset) return;
    warn_(fmt::format("the model has opset {}; its ops are read as those of opset {}", model_.opset, kNewestOpset));
  }

  Value add_input(const ModelInput& input) {
    const Value value = in_context(fmt::format("input '{}'", input.name), [&] {
      if (!input.element_type) fail("only tensors are supported, not sequences, maps or optionals");
      if (!input.shape) fail("the model must give its rank");
      TensorType type{to_dtype(*input.element_type)};
      for (const ModelInput::Axis& axis : *input.shape) {
        type.shape.push_back(axis.size >= 0 ? axis.size : symbol(axis.name, input.name, type.rank()));
      }
      return builder_.add(ops::Input{type});
    });
    graph_.inputs.push_back({std::string(input.name), value});
    return value;
  }

  Dim symbol(std::string_view name, std::string_view input, int axis) {
    const int next = static_cast<int>(graph_.symbols.size());
    const bool is_named = !name.empty() && name != "?" && name != "-1";
    const int index = is_named ? symbols_.emplace(name, next).first->second : next;
    if (index == next) graph_.symbols.push_back(is_named ? std::string(name) : fmt::format("{}_dim{}", input, axis));
    return Dim::symbol(index);
  }

  Values add_nodes(const ModelGraph& graph, Scope& scope) {
    for (const ModelNode* node : sort_nodes(graph)) {
      const std::string name = name_of(*node, graph);
      in_context(fmt::format("node '{}' ({})", name, node->op_type), [&] { add_node(*node, name, scope); });
    }
    Values outputs;
    for (const std::string_view name : graph.outputs) outputs.push_back(scope.find(name));
    return outputs;
  }

  Values inline_graph(const ModelGraph& graph, Scope& outer) {
    check_ops(graph, model_);
    Scope scope(graph, builder_, &outer);
    return add_nodes(graph, scope);
  }

  void add_node(const ModelNode& node, const std::string& name, Scope& scope) {
    builder_.set_source(name);
    Call call{.builder = builder_,
              .model = model_,
              .node = node,
              .scope = scope,
              .inline_graph = [&](const ModelGraph& graph) { return inline_graph(graph, scope); },
              .warn = [&](std::string_view text) { warn_(fmt::format("node '{}': {}", name, text)); },
              .repair = [&](std::string_view fault) { repairs_.add(fault); }};
    repairs_.unify_floats(call);
    const std::size_t nodes_before = graph_.nodes().size();
    const Values results = supported_ops().at(node.op_type)(call);
    // A node that passes its input on, such as Identity, leaves its name on an unused one, for plans to list.
    if (graph_.nodes().size() == nodes_before && !results.empty()) {
      graph_.add(Node{ops::Reshape{graph_.type(results[0]).shape}, {results[0]}, {name}});
    }
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty() || (results.empty() && scope.defines(node.outputs[i]))) continue;
      require(i < results.size(), "has {} outputs, but only {} are supported", node.outputs.size(), results.size());
      scope.define(node.outputs[i], results[i]);
    }
  }

  const Model& model_;
  Warn warn_;
  Repairs repairs_{model_};
  Graph graph_;
  Builder builder_{graph_};
  std::unordered_map<std::string_view, int> symbols_;
};

}  // namespace

Graph import_model(const Model& model, const Warn& warn) { return Importer(model, warn).run(); }

Graph import_model(const std::filesystem::path& path, const Warn& warn) {
  const Model model = read_model(path);
  return in_context(path.string(), [&] { return import_model(model, warn); });
}

}  // namespace fusible::onnx
