#include "passes/order_nodes.h"

#include <utility>

namespace fusible {
namespace {

// Depth first from the outputs, on a stack of its own, as chains can be very long.
std::vector<int> order_by_first_use(const Graph& graph) {
  std::vector<int> order;
  std::vector<bool> is_seen(graph.nodes().size());
  std::vector<std::pair<int, std::size_t>> stack;  // A node, and how many of its inputs are done.
  const auto visit = [&](Value value) {
    if (!is_seen[value.node]) stack.emplace_back(value.node, 0);
    is_seen[value.node] = true;
  };
  for (const NamedValue& output : graph.outputs) {
    for (visit(output.value); !stack.empty();) {
      auto& [node, done] = stack.back();
      if (const std::vector<Value>& inputs = graph.nodes()[node].inputs; done < inputs.size()) {
        visit(inputs[done++]);
      } else {
        order.push_back(node);
        stack.pop_back();
      }
    }
  }
  return order;
}

}  // namespace

Graph order_nodes(const Graph& graph, RemovalLog& log) {
  std::vector<int> order = order_by_first_use(graph);
  return Rewriter::run(graph, {}, log, /*keeps_roundings=*/true, [&](Rewriter& rw, int node) {
    for (const int next : std::exchange(order, {})) rw.moved({next});
    return rw.moved({node});
  });
}

}  // namespace fusible
