#include "onnx/origins.h"

#include <algorithm>
#include <unordered_set>

#include "onnx/functions.h"

namespace fusible::onnx {
namespace {

constexpr auto kNowhere = std::string_view::npos;

// In "['', 'block', 'block.fc', 'linear_3']" the last is the call, and the one before it the innermost module.
std::string_view module_of(std::string_view scopes) {
  const std::size_t end = scopes.rfind("', '");
  const std::size_t start = end == kNowhere || end == 0 ? kNowhere : scopes.rfind('\'', end - 1);
  return start == kNowhere ? "" : scopes.substr(start + 1, end - start - 1);
}

// "Gemm_5" says no more than no name does.
bool has_own_name(const ModelNode& node) {
  const bool is_numbered = node.name.starts_with(node.op_type) &&
                           node.name.find_first_not_of("_0123456789", node.op_type.size()) == kNowhere;
  return !node.name.empty() && !is_numbered;
}

std::string_view layer_of(const ModelNode& node) {
  if (!node.scopes.empty() || has_own_name(node)) return module_of(node.scopes);
  for (const std::string_view input : node.inputs) {
    if (input.ends_with(".weight") || input.ends_with(".bias")) return input.substr(0, input.rfind('.'));
  }
  return {};
}

class Finder {
 public:
  Finder(const Model& model, const Graph& imported) : model_(model) {
    keep_sources(imported);
    add(model.graph, /*is_skipped=*/false);
  }

  Origins origins;

 private:
  void keep_sources(const Graph& graph) {
    for (const Node& node : graph.nodes()) {
      kept_.insert(node.sources.begin(), node.sources.end());
      for (const Graph& region : node.regions) keep_sources(region);
    }
  }

  bool left_nothing(const ModelGraph& graph) const {
    return std::ranges::none_of(graph.nodes, [&](const ModelNode& node) {
      return kept_.contains(name_of(node, graph)) ||
             !std::ranges::all_of(subgraphs_of(node), [&](const ModelGraph* inner) { return left_nothing(*inner); });
    });
  }

  const char* why_dropped(const ModelNode& node, bool is_skipped) const {
    if (find_function(model_, node) != nullptr) return "it calls a function, whose nodes are listed under its name";
    if (is_skipped) return "its branch is never taken, or only passes values on";
    if (node.op_type == "If") return "its condition is known at build time, or no output needs it";
    if (node.op_type == "Identity" || node.op_type == "Dropout") return "changes no value";
    return "it only serves sizes, conditions or constants, or no output needs it";
  }

  void add(const ModelGraph& graph, bool is_skipped) {
    for (const ModelNode& node : graph.nodes) {
      const std::string name = name_of(node, graph);
      if (!kept_.contains(name)) {
        origins.dropped.emplace(name, why_dropped(node, is_skipped));
      } else if (const std::string_view layer = layer_of(node); !layer.empty()) {
        origins.layers.emplace(name, layer);
      }
      for (const ModelGraph* subgraph : subgraphs_of(node))
        add(*subgraph, is_skipped || (node.op_type == "If" && left_nothing(*subgraph)));
    }
  }

  const Model& model_;
  std::unordered_set<std::string_view> kept_;
};

}  // namespace

Origins find_origins(const Model& model, const Graph& imported) { return Finder(model, imported).origins; }

}  // namespace fusible::onnx
