// Reduces a graph to its meaning, so that spelling does not reach the kernels.
#pragma once

#include "passes/rewriter.h"

namespace fusible {

std::span<const Rule> layout_rules();
std::span<const Rule> map_rules();
std::span<const Rule> rotary_rules();
std::span<const Rule> position_rules();
std::span<const Rule> sink_rules();
std::span<const Rule> product_rules();
std::span<const Rule> attention_rules();

/// A recurrence with splats for its initial states, if an exporter has written those out for its example's batch.
std::optional<Value> with_splat_states(Rewriter& rw, const Node& old);

/// Runs all rules to a fixed point. `keeps_roundings` keeps every cast that can change a value.
inline Graph canonicalize(const Graph& graph, RemovalLog& log, bool keeps_roundings = false) {
  std::vector<Rule> rules;
  for (const auto table : {layout_rules(), map_rules(), rotary_rules(), position_rules(), sink_rules(),
                           attention_rules(), product_rules()}) {
    rules.insert(rules.end(), table.begin(), table.end());
  }
  return Rewriter::run(graph, rules, log, keeps_roundings,
                       [&](Rewriter& rw, int node) { return with_splat_states(rw, graph.nodes()[node]); });
}

// These depend on what else uses a value, which a rule cannot know. They run after the rules, in this order.

/// Makes one map, in its canonical form, of the maps that share a kernel.
Graph merge_maps(const Graph& graph, RemovalLog& log, bool keeps_roundings = false);
/// Does a map on each part of a concatenation that nothing else reads, where the parts' own kernels can take it.
Graph split_maps(Graph graph, RemovalLog& log, bool keeps_roundings = false);
/// Makes one product of linear layers that share an input, such as those of queries, keys and values.
Graph merge_products(const Graph& graph, RemovalLog& log);

/// A tensor with one value everywhere.
Value add_splat(Rewriter& rw, Scalar value, const TensorType& type);

/// For the notes of a product that follows a softmax.
std::optional<std::string> explain_missed_attention(const Graph& graph, const Node& product);

}  // namespace fusible
