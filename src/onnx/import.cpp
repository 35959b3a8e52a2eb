#include "onnx/import.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "onnx/call.h"
#include "onnx/functions.h"
#include "onnx/repairs.h"
#include "ops/control.h"
#include "ops/layout.h"
#include "ops/sources.h"
#include "ops/subgraph.h"

namespace fusible::onnx {
namespace {

constexpr int64_t kOldestOpset = 7;
constexpr int64_t kNewestOpset = 29;

std::string full_name(const ModelNode& node) {
  return node.domain.empty() ? std::string(node.op_type) : fmt::format("{}.{}", node.domain, node.op_type);
}

// Null for an op that fusible does not have.
const Lowering* find_lowering(const ModelNode& node) {
  const auto found = supported_ops().find(is_quantization(node) ? std::string(node.op_type) : full_name(node));
  return found != supported_ops().end() ? &found->second : nullptr;
}

// The unsupported ops of a graph, its subgraphs and the functions that they call.
class Unsupported {
 public:
  explicit Unsupported(const Model& model) : model_(model) { add(model.graph, 0); }

  std::string to_string() const {
    std::vector<std::string> parts;
    for (const auto& [op, nodes] : uses_) {
      const std::string others = nodes.size() > 1 ? fmt::format(" and {} more", nodes.size() - 1) : "";
      const char* hint = op == "com.microsoft.EPContext"
                             ? "; it holds another runtime's compiled code, so give the model that it was made from"
                             : "";
      parts.push_back(fmt::format("{} (node '{}'{}{})", op, nodes[0], others, hint));
    }
    return fmt::format("the model has unsupported ops: {}", fmt::join(parts, ", "));
  }

 private:
  void add(const ModelGraph& graph, int depth) {
    for (const ModelNode& node : graph.nodes) {
      const ModelFunction* function = find_function(model_, node);
      if (function == nullptr && find_lowering(node) == nullptr) uses_[full_name(node)].push_back(name_of(node, graph));
      if (function != nullptr && depth < kDeepestRegion && seen_.insert(function).second)
        add(function->body, depth + 1);
      for (const ModelGraph* subgraph : subgraphs_of(node)) add(*subgraph, depth + 1);
    }
  }

  const Model& model_;
  std::set<const ModelFunction*> seen_;
  std::map<std::string, std::vector<std::string>> uses_;  // The names of the nodes of each op.
};

class Importer {
 public:
  Importer(const Model& model, const Warn& warn, bool reads_long_sizes)
      : model_(model), warn_(warn ? warn : [](std::string_view) {}), reads_long_sizes_(reads_long_sizes) {}

  Graph run() && {
    const ModelGraph& source = model_.graph;
    check_ops(source);
    check_opset();
    std::set<std::string_view> constants;
    for (const ModelTensor& initializer : source.initializers) constants.insert(initializer.name);
    for (const ModelInput& input : source.inputs) {
      if (constants.insert(input.name).second) add_input(input);
    }
    const Values outputs = branches_.import(Branches::Extent::kModel, [&] {
      Scope scope(source, builder_, nullptr);
      for (const NamedValue& input : graph_.inputs) scope.define(input.name, input.value);
      add_nodes(source, scope, {});
      Values tensors;
      for (const std::string_view name : source.outputs) tensors.push_back(scope.find(name));
      return tensors;
    });
    require(!outputs.empty(), "the model has no outputs");
    std::set<std::string_view> seen;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (seen.insert(source.outputs[i]).second) graph_.outputs.push_back({std::string(source.outputs[i]), outputs[i]});
    }
    repairs_.report(warn_);
    return has_control(graph_) ? without_unused(graph_) : std::move(graph_);
  }

 private:
  void check_opset() const {
    require(model_.opset >= kOldestOpset, "the model has opset {}, and the oldest that is supported is {}",
            model_.opset, kOldestOpset);
    if (model_.opset <= kNewestOpset) return;
    warn_(fmt::format("the model has opset {}; its ops are read as those of opset {}", model_.opset, kNewestOpset));
  }

  // Lists all the model's unsupported ops if this graph has one. One in a branch that is never taken does no harm.
  void check_ops(const ModelGraph& graph) const {
    const auto is_supported = [&](const ModelNode& node) {
      return find_lowering(node) != nullptr || find_function(model_, node) != nullptr;
    };
    if (!std::ranges::all_of(graph.nodes, is_supported)) throw Branches::Fatal{Unsupported(model_).to_string()};
  }

  void add_input(const ModelInput& input) {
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
  }

  Dim symbol(std::string_view name, std::string_view input, int axis) {
    const int next = static_cast<int>(graph_.symbols.size());
    const bool is_named = !name.empty() && name != "?" && name != "-1";
    const int index = is_named ? symbols_.emplace(name, next).first->second : next;
    if (index == next) graph_.symbols.push_back(is_named ? std::string(name) : fmt::format("{}_dim{}", input, axis));
    return Dim::symbol(index);
  }

  // Where in the model a graph is.
  struct Place {
    /// For the names of a function's nodes.
    std::string prefix;
    int depth = 0;
  };

  Items add_nodes(const ModelGraph& graph, Scope& scope, const Place& place) {
    for (const ModelNode* node : sort_nodes(graph)) {
      if (++nodes_read_ > kMostNodes)
        throw Branches::Fatal{fmt::format("the model has more than the limit of {} nodes", kMostNodes)};
      const std::string name = place.prefix + name_of(*node, graph);
      in_context(fmt::format("node '{}' ({})", name, node->op_type), [&] {
        builder_.set_source(name);
        define_results(*node, add_node(graph, *node, name, scope, place), scope);
      });
    }
    Items outputs;
    for (const std::string_view name : graph.outputs) outputs.push_back(scope.find_item(name));
    return outputs;
  }

  Items inline_graph(const ModelGraph& graph, const Items& arguments, Scope* outer, Place place) {
    if (++place.depth > kDeepestRegion) {
      throw Branches::Fatal{
          fmt::format("subgraphs and functions are nested more than the limit of {} deep", kDeepestRegion)};
    }
    check_ops(graph);
    Scope scope(graph, builder_, outer);
    const auto is_argument = [&](const ModelInput& input) { return !scope.defines(input.name); };
    const auto taken = std::ranges::count_if(graph.inputs, is_argument);
    require(taken == std::ssize(arguments), "the subgraph takes {} inputs, but gets {}", taken, arguments.size());
    for (auto argument = arguments.begin(); const ModelInput& input : graph.inputs) {
      if (is_argument(input)) scope.define_item(input.name, *argument++);
    }
    const std::vector<std::string> sources = builder_.sources();
    Items outputs = add_nodes(graph, scope, place);
    builder_.set_sources(sources);
    return outputs;
  }

  Values add_node(const ModelGraph& graph, const ModelNode& node, const std::string& name, Scope& scope,
                  const Place& place) {
    Call call{.builder = builder_,
              .model = model_,
              .graph = graph,
              .node = node,
              .scope = scope,
              .branches = branches_,
              .inline_graph = [&](const ModelGraph& body,
                                  const Items& arguments) { return inline_graph(body, arguments, &scope, place); },
              .warn = [&](std::string_view text) { warn_once(fmt::format("node '{}': {}", name, text)); },
              .repair = [&](std::string_view fault) { repairs_.add(fault); }};
    if (const Lowering* lowering = find_lowering(node)) {
      repairs_.unify_floats(call);
      const std::size_t nodes_before = graph_.nodes().size();
      Values results = (*lowering)(call);
      // A node that passes its input on, such as Identity, leaves its name on an unused one, for plans to list.
      if (graph_.nodes().size() == nodes_before && !results.empty() && results[0] != kDefinedInScope) {
        graph_.add(Node{ops::Reshape{graph_.type(results[0]).shape}, {results[0]}, {name}});
      }
      return results;
    }
    Items arguments;
    for (const std::string_view input : node.inputs) {
      if (!input.empty()) arguments.push_back(scope.find_item(input));
    }
    return call.give(
        inline_graph(specialize(*find_function(model_, node), node), arguments, nullptr, {name + "/", place.depth}));
  }

  // Where each layer pads by what its stride leaves over, the formula of a size multiplies at each. The host reads a
  // size whose formula is long, and a symbol stands for it from then on.
  Value with_short_sizes(Value x) {
    constexpr std::size_t kLongestText = 1500;
    if (!reads_long_sizes_) return x;
    Dims shape = builder_.shape(x);
    for (Dim& size : shape) {
      if (size.is_constant() || size.to_string().size() <= kLongestText) continue;
      const Value value = builder_.size(size);
      size = builder_.new_symbol();
      graph_.add(Node{ops::Measure{.positive = {size}}, {value}, builder_.sources()});
    }
    return shape == builder_.shape(x) ? x : builder_.reshape(x, shape);
  }

  void define_results(const ModelNode& node, const Values& results, Scope& scope) {
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty()) continue;
      require(i < results.size(), "has {} outputs, but only {} are supported", node.outputs.size(), results.size());
      if (results[i] != kDefinedInScope) scope.define(node.outputs[i], with_short_sizes(results[i]));
    }
  }

  // A subgraph may be read several times.
  void warn_once(const std::string& text) {
    if (warnings_.insert(text).second) warn_(text);
  }

  const Model& model_;
  Warn warn_;
  bool reads_long_sizes_;
  Repairs repairs_{model_};
  Graph graph_;
  Builder builder_{graph_};
  Branches branches_{builder_};
  int nodes_read_ = 0;
  std::set<std::string> warnings_;
  std::unordered_map<std::string_view, int> symbols_;
};

}  // namespace

Graph import_model(const Model& model, const Warn& warn) {
  try {
    try {
      return Importer(model, warn, /*reads_long_sizes=*/false).run();
    } catch (const LongFormula&) {
      // Reading sizes makes the host wait, so it is the last resort.
      return Importer(model, warn, /*reads_long_sizes=*/true).run();
    }
  } catch (const Branches::Fatal& fatal) {
    throw Error(fatal.message);
  }
}

}  // namespace fusible::onnx
