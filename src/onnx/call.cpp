#include "onnx/call.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace fusible::onnx {
namespace {

constexpr auto kFamilies = std::to_array<OpFamily>({
    {"Attention", attention_ops},
    {"Constants and sizes", constant_ops},
    {"Control flow", control_ops},
    {"Convolutions and pools", convolution_ops},
    {"Elementwise", elementwise_ops},
    {"Indexing", indexing_ops},
    {"Layout", layout_ops},
    {"Losses", loss_ops},
    {"Norms", normalization_ops},
    {"ONNX Runtime's", microsoft_attention_ops},
    {"ONNX Runtime's", microsoft_ops},
    {"ONNX Runtime's", microsoft_quantized_ops},
    {"Products", einsum_ops},
    {"Products", linear_ops},
    {"Quantization", integer_product_ops},
    {"Quantization", packing_ops},
    {"Quantization", quantization_ops},
    {"Random numbers", random_ops},
    {"Recurrent", recurrent_ops},
    {"Reductions", reduction_ops},
    {"Resampling", resampling_ops},
    {"Sequences", sequence_ops},
    {"Signals", signal_ops},
    {"Sizes from data", selection_ops},
});

Value integer_input(const Call& call, std::size_t i, std::string_view what) {
  const DType dtype = call.builder.dtype(call.input(i));
  require(!is_float(dtype), "the input '{}' cannot be {}", what, name_of(dtype));
  return call.input(i);
}

template <class T>
T only_element(const std::vector<T>& elements, std::string_view what) {
  require(elements.size() == 1, "the input '{}' must have one element, not {}", what, elements.size());
  return elements[0];
}

}  // namespace

std::optional<Value> Call::optional_input(std::size_t i) const {
  if (i >= node.inputs.size() || node.inputs[i].empty()) return std::nullopt;
  return replaced_inputs.contains(i) ? replaced_inputs.at(i) : scope.find(node.inputs[i]);
}

Value Call::input(std::size_t i) const {
  const auto value = optional_input(i);
  if (!value) fail("input {} is missing", i);
  return *value;
}

Values Call::inputs(std::optional<std::size_t> count) const {
  const std::size_t given = node.inputs.size();
  require(!count || given == *count, "needs {} inputs, got {}", count.value_or(0), given);
  Values values{input(0)};
  while (values.size() < given) values.push_back(input(values.size()));
  return values;
}

Values Call::apply(std::string_view op, const std::vector<std::optional<Value>>& inputs, Attributes attributes) const {
  ModelNode other{.op_type = op, .outputs = {"result"}, .attributes = std::move(attributes)};
  Call call = with_node(other);
  for (const std::optional<Value>& input : inputs) {
    if (input) call.replaced_inputs[other.inputs.size()] = *input;
    other.inputs.emplace_back(input ? "operand" : "");
  }
  return supported_ops().at(op)(call);
}

Values Call::give(const Items& results) const {
  Values values;
  for (const Item& result : results) {
    const auto* sequence = std::get_if<Sequence>(&result);
    if (sequence != nullptr && values.size() < node.outputs.size() && !node.outputs[values.size()].empty())
      scope.define(node.outputs[values.size()], *sequence);
    values.push_back(sequence != nullptr ? kDefinedInScope : std::get<Value>(result));
  }
  return values;
}

Dims Call::known_input(std::size_t i, std::string_view what) const {
  return builder.measure(integer_input(*this, i, what), /*is_signed=*/true);
}

Dims Call::size_input(std::size_t i, std::string_view what) const {
  return builder.measure(integer_input(*this, i, what), /*is_signed=*/false);
}

Shape Call::static_input(std::size_t i, std::string_view what) const {
  const auto known = builder.known_integers(integer_input(*this, i, what));
  if (!known)
    fail("the input '{}' must follow from constants and shapes, but '{}' depends on data", what, node.inputs[i]);
  require(is_static(*known), "the input '{}' cannot depend on a dynamic size", what);
  return evaluate(*known, {});
}

std::vector<double> Call::real_input(std::size_t i, std::string_view what) const {
  auto known = builder.known_reals(input(i));
  if (!known) fail("the input '{}' must be a short list of constants, but '{}' is not", what, node.inputs[i]);
  return std::move(*known);
}

Shape Call::axes(std::string_view name, int64_t rank) const {
  const auto given = list<int64_t>(name);
  return given.empty() ? first_integers(rank) : distinct_axes({given.begin(), given.end()}, rank);
}

Dim Call::known_number(std::size_t i, std::string_view what) const { return only_element(known_input(i, what), what); }
Dim Call::size_number(std::size_t i, std::string_view what) const { return only_element(size_input(i, what), what); }
int64_t Call::static_number(std::size_t i, std::string_view what) const {
  return only_element(static_input(i, what), what);
}

std::optional<Dims> Call::known_list(std::string_view name, int64_t since, std::size_t i) const {
  const bool is_input = model.opset >= since;
  require(is_input ? !has(name) : !optional_input(i), "'{}' must be an {} at opset {}", name,
          is_input ? "input" : "attribute", model.opset);
  if (has(name)) return to_dims(list<int64_t>(name));
  return optional_input(i) ? std::optional(known_input(i, name)) : std::nullopt;
}

std::optional<Shape> Call::static_list(std::string_view name, int64_t since, std::size_t i) const {
  if (model.opset >= since && !has(name) && optional_input(i)) return static_input(i, name);
  const auto known = known_list(name, since, i);
  return known ? std::optional(evaluate(*known, {})) : std::nullopt;
}

std::string_view Call::choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  const std::string_view text = has(name) ? attribute<std::string_view>(name) : *choices.begin();
  require(std::ranges::count(choices, text) > 0, "the attribute '{}' is '{}', but must be one of {}", name, text,
          fmt::join(choices, ", "));
  return text;
}

std::span<const OpFamily> op_families() { return kFamilies; }

const OpTable& supported_ops() {
  static const OpTable kTable = [] {
    OpTable table = tracing_ops();
    for (const OpFamily& family : kFamilies) table.merge(family.ops());
    return table;
  }();
  return kTable;
}

}  // namespace fusible::onnx
