#pragma once

#include <algorithm>
#include <vector>

#include "ir/graph.h"
#include "ops/layout.h"
#include "ops/sources.h"

namespace fusible {

/// Whether the op's result is an index map of its one input.
inline bool is_view(const Op& op) {
  return op.as<ops::Reshape>() != nullptr || op.as<ops::Transpose>() != nullptr || op.as<ops::Slice>() != nullptr ||
         op.as<ops::Expand>() != nullptr;
}

/// For each node, whether it depends on no input and no dynamic size.
inline std::vector<bool> find_constant_nodes(const Graph& graph) {
  std::vector<bool> constant;
  for (const Node& node : graph.nodes()) {
    const auto* slice = node.op.as<ops::Slice>();
    const auto* sizes = node.op.as<ops::SizeList>();
    constant.push_back(node.op.as<ops::Input>() == nullptr && (slice == nullptr || slice->start.is_constant()) &&
                       (sizes == nullptr || is_static(sizes->values)) &&
                       std::ranges::all_of(node.inputs, [&](Value input) { return constant[input.node]; }) &&
                       std::ranges::all_of(node.types, [](const TensorType& type) { return is_static(type.shape); }));
  }
  return constant;
}

}  // namespace fusible
