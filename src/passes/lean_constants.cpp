#include "passes/lean_constants.h"

#include <cstring>

#include "ops/ops.h"
#include "passes/node_kinds.h"
#include "passes/product_rules.h"
#include "passes/view_chain.h"

namespace fusible {
namespace {

// Exporters leave larger ones alone.
constexpr int64_t kLargestFolded = int64_t{1} << 18;

Tensor without_repeated_rows(const Tensor& tensor) {
  if (tensor.shape.size() < 2) return tensor;
  Tensor row = tensor;
  std::fill(row.shape.begin(), row.shape.end() - 1, 1);
  return std::memcmp(tensor.data, tensor.as<char>() + row.bytes(), tensor.bytes() - row.bytes()) == 0 ? row : tensor;
}

Tensor narrowed_if_exact(const Tensor& tensor, DType half) {
  Tensor narrow = Tensor::allocate(half, tensor.shape);
  for (int64_t i = 0, count = tensor.count(); i < count; ++i) {
    write_element(narrow, i, read_element(tensor, i));
    if (read_element(narrow, i) != read_element(tensor, i)) return tensor;
  }
  return narrow;
}

}  // namespace

std::optional<DType> find_half_type(const Graph& graph) {
  constexpr std::size_t kMostSearched = 1024;  // Rules ask again and again.
  for (const Node& node : std::span(graph.nodes()).first(std::min(graph.nodes().size(), kMostSearched))) {
    if (node.inputs.empty() && is_half(node.types[0].dtype)) return node.types[0].dtype;
  }
  return std::nullopt;
}

Value lean_constant(Rewriter& rw, Value value, std::optional<DType> half) {
  if (!rw.is_constant(ViewChain{value}.unwrapped(rw.graph(), is_view).base)) return value;
  value = without_widening(rw, value);
  const ViewChain chain = ViewChain{value}.unwrapped(rw.graph(), is_view);
  const auto* constant = rw.op<ops::Constant>(chain.base);
  if (constant == nullptr || constant->value.count() == 0 || constant->value.count() > kLargestFolded) return value;
  const Tensor& whole = constant->value;
  Tensor lean = without_repeated_rows(whole);
  if (half && whole.dtype == DType::kF32) lean = narrowed_if_exact(lean, *half);
  if (lean.bytes() == whole.bytes()) return value;
  const ops::Expand expand{to_dims(whole.shape)};
  return chain.apply(rw, rw.add(expand, {rw.add(ops::Constant{constant->name, lean}, {})}));
}

}  // namespace fusible
