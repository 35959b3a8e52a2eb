// What the lowering of an op sees, and the table of lowerings.
#pragma once

#include <algorithm>

#include "onnx/branches.h"
#include "onnx/model.h"
#include "onnx/scope.h"
#include "ops/builder.h"

namespace fusible::onnx {

using Values = std::vector<Value>;

/// One node of the model, with its inputs in the graph.
struct Call {
  Builder& builder;
  const Model& model;
  const ModelGraph& graph;
  const ModelNode& node;
  Scope& scope;
  Branches& branches;
  /// Adds the nodes of a subgraph with these inputs, and returns its outputs.
  std::function<Items(const ModelGraph&, const Items&)> inline_graph;
  std::function<void(std::string_view)> warn;
  /// Notes a fault of the file that does no harm.
  std::function<void(std::string_view)> repair{};
  /// What stands in for some inputs, by their position.
  std::map<std::size_t, Value> replaced_inputs{};

  /// For another node of the same graph.
  Call with_node(const ModelNode& other) const {
    return {builder, model, graph, other, scope, branches, inline_graph, warn, repair};
  }
  /// Adds the nodes of another op, by its name in the table, and returns its results.
  Values apply(std::string_view op, const std::vector<std::optional<Value>>& inputs, Attributes attributes = {}) const;

  /// What a lowering returns for these results. It defines the sequences among them.
  Values give(const Items& results) const;

  std::optional<Value> optional_input(std::size_t i) const;
  Value input(std::size_t i) const;
  /// Refuses a node with none, and with another number than `count` where that is given.
  Values inputs(std::optional<std::size_t> count = std::nullopt) const;

  /// The elements of an input that decides a shape. If they depend on data, the host reads them in each call.
  /// `what` names the input in a refusal.
  Dims known_input(std::size_t i, std::string_view what) const;
  /// The same for sizes, which data cannot make negative.
  Dims size_input(std::size_t i, std::string_view what) const;
  /// The same for an input that must follow from constants and static sizes.
  Shape static_input(std::size_t i, std::string_view what) const;
  /// The elements of a small float input that must be constant.
  std::vector<double> real_input(std::size_t i, std::string_view what) const;
  /// The distinct axes that an attribute lists, or else all.
  Shape axes(std::string_view name, int64_t rank) const;
  /// These are for an input with one element.
  Dim known_number(std::size_t i, std::string_view what) const;
  Dim size_number(std::size_t i, std::string_view what) const;
  int64_t static_number(std::size_t i, std::string_view what) const;
  /// A list that was the attribute `name` before opset `since`, and is input `i` from then on.
  std::optional<Dims> known_list(std::string_view name, int64_t since, std::size_t i) const;
  /// The same, for a list that cannot depend on dynamic sizes either.
  std::optional<Shape> static_list(std::string_view name, int64_t since, std::size_t i) const;

  bool has(std::string_view name) const { return node.attributes.contains(name); }

  /// Empty where the attribute is absent.
  template <class T>
  std::span<const T> list(std::string_view name) const {
    if (!has(name)) return {};
    const Attribute& attribute = node.attributes.at(name);
    if (const auto* values = std::get_if<std::vector<T>>(&attribute)) return *values;
    require(std::visit([](const auto& other) { return other.empty(); }, attribute),
            "the attribute '{}' has the wrong type", name);
    return {};
  }

  template <class T>
  const T& attribute(std::string_view name) const {
    const std::span<const T> values = list<T>(name);
    require(values.size() == 1, "needs one value for the attribute '{}'", name);
    return values[0];
  }

  int64_t integer(std::string_view name, int64_t absent) const { return has(name) ? attribute<int64_t>(name) : absent; }
  double real(std::string_view name, double absent) const { return has(name) ? attribute<double>(name) : absent; }
  bool flag(std::string_view name) const { return integer(name, 0) != 0; }
  /// Refuses any other text than these. The first is the default.
  std::string_view choice(std::string_view name, std::initializer_list<std::string_view> choices) const;
  /// The same, for choices in the order of an enum.
  template <class Enum>
  Enum choose(std::string_view name, std::initializer_list<std::string_view> choices) const {
    return static_cast<Enum>(std::ranges::find(choices, choice(name, choices)) - choices.begin());
  }
};

/// Adds the nodes of an op, and returns its results. It may return more than the node names.
using Lowering = std::function<Values(const Call&)>;
/// Stands for a result that is a sequence, which the lowering defines itself.
constexpr Value kDefinedInScope{};
/// The name of an op of another domain starts with that and a dot.
using OpTable = std::map<std::string_view, Lowering>;

// One for each family, in the file of that name.
OpTable attention_ops();
OpTable constant_ops();
OpTable control_ops();
OpTable convolution_ops();
OpTable einsum_ops();
OpTable elementwise_ops();
OpTable indexing_ops();
OpTable layout_ops();
OpTable linear_ops();
OpTable loss_ops();
OpTable microsoft_ops();
OpTable microsoft_attention_ops();
OpTable microsoft_quantized_ops();
OpTable normalization_ops();
OpTable integer_product_ops();
OpTable packing_ops();
OpTable quantization_ops();
OpTable random_ops();
OpTable recurrent_ops();
OpTable reduction_ops();
OpTable resampling_ops();
OpTable selection_ops();
OpTable sequence_ops();
OpTable signal_ops();
OpTable tracing_ops();

struct OpFamily {
  /// For the manual.
  std::string_view title;
  OpTable (*ops)();
};

/// Those that a file may use.
std::span<const OpFamily> op_families();

/// All families together.
const OpTable& supported_ops();

}  // namespace fusible::onnx
