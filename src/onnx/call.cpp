#include "onnx/call.h"

#include <fmt/format.h>

#include <algorithm>

namespace fusible::onnx {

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

Dims Call::known_input(std::size_t i, std::string_view what) const {
  const DType dtype = builder.dtype(input(i));
  require(!is_float(dtype), "the input '{}' cannot be {}", what, name_of(dtype));
  auto known = builder.known_integers(input(i));
  require(known.has_value(), "the input '{}' must follow from constants and shapes, but '{}' depends on data", what,
          node.inputs[i]);
  return std::move(*known);
}

Dims Call::size_input(std::size_t i, std::string_view what) const { return known_input(i, what); }

std::vector<double> Call::real_input(std::size_t i, std::string_view what) const {
  auto known = builder.known_reals(input(i));
  if (!known) fail("the input '{}' must be a short list of constants, but '{}' is not", what, node.inputs[i]);
  return std::move(*known);
}

Shape Call::axes(std::string_view name, int64_t rank) const {
  const auto given = list<int64_t>(name);
  return given.empty() ? first_integers(rank) : distinct_axes({given.begin(), given.end()}, rank);
}

Dim Call::known_number(std::size_t i, std::string_view what) const {
  const Dims known = known_input(i, what);
  require(known.size() == 1, "the input '{}' must have one element, not {}", what, known.size());
  return known[0];
}

std::optional<Dims> Call::known_list(std::string_view name, int64_t since, std::size_t i) const {
  const bool is_input = model.opset >= since;
  require(is_input ? !has(name) : !optional_input(i), "'{}' must be an {} at opset {}", name,
          is_input ? "input" : "attribute", model.opset);
  if (has(name)) return to_dims(list<int64_t>(name));
  return optional_input(i) ? std::optional(known_input(i, name)) : std::nullopt;
}

std::optional<Shape> Call::static_list(std::string_view name, int64_t since, std::size_t i) const {
  const auto known = known_list(name, since, i);
  if (!known) return std::nullopt;
  require(is_static(*known), "the input '{}' cannot depend on a dynamic size", name);
  return evaluate(*known, {});
}

std::string_view Call::choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  const std::string_view text = has(name) ? attribute<std::string_view>(name) : *choices.begin();
  require(std::ranges::count(choices, text) > 0, "the attribute '{}' is '{}', but must be one of {}", name, text,
          fmt::join(choices, ", "));
  return text;
}

const OpTable& supported_ops() {
  static const OpTable kTable = [] {
    OpTable table;
    for (const auto family : {attention_ops, constant_ops, control_ops, einsum_ops, elementwise_ops, indexing_ops,
                              layout_ops, linear_ops, normalization_ops, convolution_ops, quantization_ops,
                              resampling_ops, recurrent_ops, reduction_ops, sequence_ops, tracing_ops}) {
      table.merge(family());
    }
    return table;
  }();
  return kTable;
}

}  // namespace fusible::onnx
