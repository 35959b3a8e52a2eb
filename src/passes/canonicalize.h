// Reduces a graph to its meaning, so that spelling does not reach the kernels.
#pragma once

#include "passes/rewriter.h"

namespace fusible {

std::span<const Rule> layout_rules();
std::span<const Rule> map_rules();

inline Graph canonicalize(const Graph& graph, RemovalLog& log) {
  std::vector<Rule> rules;
  for (const auto table : {layout_rules(), map_rules()}) rules.insert(rules.end(), table.begin(), table.end());
  return Rewriter::run(graph, rules, log);
}

}  // namespace fusible
