#include "onnx/model.h"

#include <algorithm>
#include <array>
#include <unordered_map>
#include <unordered_set>

namespace fusible::onnx {
namespace {

// In the order of TensorProto.DataType, with NumPy's names where it has the type.
constexpr auto kElementTypes = std::to_array<std::string_view>({
    "undefined", "float32",    "uint8",         "int8",           "uint16",          "int16",       "int32",
    "int64",     "string",     "bool",          "float16",        "float64",         "uint32",      "uint64",
    "complex64", "complex128", "bfloat16",      "float8_e4m3fn",  "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz",
    "uint4",     "int4",       "float4_e2m1fn", "float8_e8m0fnu", "uint2",           "int2",
});

// What a subgraph takes from the graphs around it.
Names outer_names(const ModelGraph& graph) {
  std::unordered_set<std::string_view> local;
  for (const ModelInput& input : graph.inputs) local.insert(input.name);
  for (const ModelTensor& initializer : graph.initializers) local.insert(initializer.name);
  Names names = graph.outputs;
  for (const ModelNode& node : graph.nodes) {
    local.insert(node.outputs.begin(), node.outputs.end());
    std::ranges::copy(names_read_by(node), std::back_inserter(names));
  }
  std::erase_if(names, [&](std::string_view name) { return local.contains(name); });
  return names;
}

}  // namespace

Names names_read_by(const ModelNode& node) {
  Names names = node.inputs;
  for (const ModelGraph* graph : subgraphs_of(node)) std::ranges::copy(outer_names(*graph), std::back_inserter(names));
  std::erase(names, "");
  return names;
}

DType to_dtype(int64_t element_type) {
  require(0 <= element_type && element_type < std::ssize(kElementTypes), "element type {} is unknown", element_type);
  const auto dtype = find_dtype(kElementTypes[element_type]);
  if (!dtype) fail("the element type {} is not supported", kElementTypes[element_type]);
  return *dtype;
}

int64_t to_element_type(DType dtype) {
  return std::ranges::find(kElementTypes, dtype, find_dtype) - kElementTypes.begin();
}

std::string name_of(const ModelNode& node, const ModelGraph& graph) {
  return node.name.empty() ? fmt::format("{}_{}", node.op_type, &node - graph.nodes.data()) : std::string(node.name);
}

std::vector<const ModelGraph*> subgraphs_of(const ModelNode& node) {
  std::vector<const ModelGraph*> subgraphs;
  for (const auto& [name, attribute] : node.attributes) {
    const auto* graphs = std::get_if<std::vector<ModelGraph>>(&attribute);
    if (graphs == nullptr) continue;
    for (const ModelGraph& graph : *graphs) subgraphs.push_back(&graph);
  }
  return subgraphs;
}

std::vector<const ModelNode*> sort_nodes(const ModelGraph& graph) {
  std::unordered_map<std::string_view, std::size_t> producers;
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const std::string_view name : graph.nodes[i].outputs) producers.emplace(name, i);
  }

  // Depth first, so that sorted nodes keep their order, and on a stack of its own, as chains can be very long.
  enum class State : std::uint8_t { kNew, kOpen, kDone };
  std::vector<State> states(graph.nodes.size());
  std::vector<std::pair<std::size_t, Names>> stack;
  const auto visit = [&](std::size_t i) {
    if (states[i] == State::kOpen) fail("the graph has a cycle through node '{}'", name_of(graph.nodes[i], graph));
    if (states[i] == State::kDone) return;
    states[i] = State::kOpen;
    stack.emplace_back(i, names_read_by(graph.nodes[i]));
  };

  std::vector<const ModelNode*> sorted;
  for (std::size_t root = 0; root < graph.nodes.size(); ++root) {
    for (visit(root); !stack.empty();) {
      auto& [i, unvisited] = stack.back();
      if (unvisited.empty()) {
        states[i] = State::kDone;
        sorted.push_back(&graph.nodes[i]);
        stack.pop_back();
        continue;
      }
      const auto producer = producers.find(unvisited.back());
      unvisited.pop_back();
      if (producer != producers.end()) visit(producer->second);
    }
  }
  return sorted;
}

}  // namespace fusible::onnx
