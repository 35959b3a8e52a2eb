#include "passes/groups.h"

#include <algorithm>

#include "ops/ops.h"

namespace fusible {
namespace {

// A kernel's arguments and its compile time grow with its tensors.
constexpr std::size_t kMostGroupInputs = 96;

constexpr int kUnused = -1;
constexpr int kShared = -2;

bool takes_epilogue(const Op& op) {
  return op.as<ops::MatMul>() != nullptr || op.as<ops::Gather>() != nullptr || op.as<ops::Iota>() != nullptr ||
         op.as<ops::SizeList>() != nullptr;
}

}  // namespace

std::vector<std::vector<int>> group_nodes(const Graph& graph, const std::vector<bool>& is_constant) {
  const std::vector<Node>& nodes = graph.nodes();
  std::vector<std::vector<int>> groups(nodes.size());
  std::vector<bool> has_anchor(nodes.size());
  std::vector<std::size_t> input_counts(nodes.size());
  // The one group whose maps use a node's results, if nothing else uses them.
  std::vector<int> user(nodes.size(), kUnused);
  for (const NamedValue& output : graph.outputs) user[output.value.node] = kShared;

  for (int i = static_cast<int>(nodes.size()) - 1; i >= 0; --i) {
    const bool is_map = nodes[i].op.as<ops::Map>() != nullptr;
    const bool joins =
        user[i] >= 0 && is_constant[i] == is_constant[user[i]] &&
        (is_map ? input_counts[user[i]] < kMostGroupInputs : takes_epilogue(nodes[i].op) && !has_anchor[user[i]]);
    const int root = joins ? user[i] : i;
    groups[root].push_back(i);
    input_counts[root] += nodes[i].inputs.size();
    if (!is_map) has_anchor[root] = true;
    for (const Value input : nodes[i].inputs) {
      int& other = user[input.node];
      other = is_map && (other == kUnused || other == root) ? root : kShared;
    }
  }
  for (std::vector<int>& group : groups) std::ranges::reverse(group);
  return groups;
}

}  // namespace fusible
