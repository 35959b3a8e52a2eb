#pragma once

#include <algorithm>
#include <vector>

#include "ir/graph.h"
#include "ops/ops.h"

namespace fusible {

/// Whether the op's result is an index map of its one input.
inline bool is_view(const Op& op) {
  return op.as<ops::Reshape>() != nullptr || op.as<ops::Transpose>() != nullptr || op.as<ops::Slice>() != nullptr ||
         op.as<ops::Expand>() != nullptr || op.as<ops::Windows>() != nullptr;
}

/// Whether it is a view that has each element once.
inline bool is_invertible(const Op& op) {
  return op.as<ops::Reshape>() != nullptr || op.as<ops::Transpose>() != nullptr;
}

/// Whether its elements are float32 sums of products.
inline bool is_product(const Op& op) { return op.as<ops::MatMul>() != nullptr || op.as<ops::Attention>() != nullptr; }

/// Whether it is one of those in ops/ordered.h, which have a kernel to themselves.
inline bool is_ordered(const Op& op) {
  return op.as<ops::Accumulate>() != nullptr || op.as<ops::Sort>() != nullptr || op.as<ops::Scatter>() != nullptr;
}

/// That of a Map or a Reduce, or else null.
inline const Program* program_of(const Op& op) {
  if (const auto* reduce = op.as<ops::Reduce>()) return &reduce->program;
  return op.as<ops::Map>() != nullptr ? &op.as<ops::Map>()->program : nullptr;
}

/// Whether it is a map of this one instruction on one input.
inline bool is_unary(const Node& node, Opcode opcode) {
  const auto* map = node.op.as<ops::Map>();
  return map != nullptr && node.inputs.size() == 1 && map->program.instructions().size() == 2 &&
         map->program.outputs() == std::vector{1} && map->program.instructions()[1].opcode == opcode;
}

inline bool reduces_rows(const Op& op) { return program_of(op) != nullptr && program_of(op)->reduces_rows(); }

/// Whether the node depends on no input and no dynamic size, given the same of the nodes before it.
inline bool is_constant_node(const Node& node, const std::vector<bool>& constant) {
  const auto* slice = node.op.as<ops::Slice>();
  const auto* sizes = node.op.as<ops::SizeList>();
  const auto* attention = node.op.as<ops::Attention>();
  const auto* pad = node.op.as<ops::Pad>();
  return node.op.as<ops::Input>() == nullptr && (pad == nullptr || is_static(pad->before)) &&
         (slice == nullptr || slice->start.is_constant()) && (sizes == nullptr || is_static(sizes->values)) &&
         (attention == nullptr || is_static(attention->causal)) &&
         std::ranges::all_of(node.inputs, [&](Value input) { return constant[input.node]; }) &&
         std::ranges::all_of(node.types, [](const TensorType& type) { return is_static(type.shape); });
}

inline std::vector<bool> find_constant_nodes(const Graph& graph) {
  std::vector<bool> constant;
  for (const Node& node : graph.nodes()) constant.push_back(is_constant_node(node, constant));
  return constant;
}

}  // namespace fusible
