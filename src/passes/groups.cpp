#include "passes/groups.h"

#include <algorithm>
#include <map>

#include "ops/ops.h"
#include "passes/node_kinds.h"

namespace fusible {
namespace {

using Groups = std::vector<std::vector<int>>;

// Maps that are merged already have few inputs for their length.
constexpr std::size_t kMostInstructions = 1024;

constexpr int kUnused = -1;
constexpr int kShared = -2;

bool takes_epilogue(const Op& op) {
  return is_product(op) || op.as<ops::Gather>() != nullptr || op.as<ops::Iota>() != nullptr ||
         op.as<ops::SizeList>() != nullptr || op.as<ops::Pad>() != nullptr;
}

// Whether it is an anchor whose kernel does not hold whole rows.
bool splits_rows(const Op& op) { return takes_epilogue(op) && op.as<ops::Gather>() == nullptr; }

std::size_t length_of(const Op& op) { return program_of(op) != nullptr ? program_of(op)->instructions().size() : 0; }

struct Contents {
  bool has_anchor = false, splits_rows = false, reduces_rows = false;
  std::size_t inputs = 0, instructions = 0;
};

// The nodes in `ends` end their groups. With `mixes`, a row program may join any anchor.
Groups form_groups(const Graph& graph, const std::vector<bool>& is_constant, const std::vector<int>& ends, bool mixes) {
  const std::vector<Node>& nodes = graph.nodes();
  Groups groups(nodes.size());
  std::vector<Contents> contents(nodes.size());
  // The one group whose maps use a node's results, if nothing else uses them.
  std::vector<int> user(nodes.size(), kUnused);
  for (const NamedValue& output : graph.outputs) user[output.value.node] = kShared;
  for (const int end : ends) user[end] = kShared;

  const auto fits = [&](const Op& op, const Contents& group) {
    if (!mixes && (reduces_rows(op) ? group.splits_rows : splits_rows(op) && group.reduces_rows)) return false;
    if (op.as<ops::Map>() == nullptr) return takes_epilogue(op) && !group.has_anchor;
    return group.inputs < kMostGroupInputs && group.instructions + length_of(op) <= kMostInstructions;
  };
  for (int i = static_cast<int>(nodes.size()) - 1; i >= 0; --i) {
    const Op& op = nodes[i].op;
    const bool joins = user[i] >= 0 && is_constant[i] == is_constant[user[i]] && fits(op, contents[user[i]]);
    const int root = joins ? user[i] : i;
    groups[root].push_back(i);
    Contents& group = contents[root];
    group.inputs += nodes[i].inputs.size();
    group.instructions += length_of(op);
    group.has_anchor |= program_of(op) == nullptr;
    group.splits_rows |= splits_rows(op);
    group.reduces_rows |= reduces_rows(op);
    for (const Value input : nodes[i].inputs) {
      const bool is_over_domain =
          op.as<ops::Map>() != nullptr ||
          (op.as<ops::Reduce>() != nullptr && graph.type(input).shape == graph.type(nodes[i].inputs[0]).shape);
      int& other = user[input.node];
      other = is_over_domain && (other == kUnused || other == root) ? root : kShared;
    }
  }
  for (std::vector<int>& group : groups) std::ranges::reverse(group);
  return groups;
}

// The last node before the group's row reductions through which all of its anchor's result flows, such as the sum of a
// product, a bias and a residual before a norm.
std::optional<int> find_end_of_epilogue(const Graph& graph, const std::vector<int>& group) {
  std::map<int, int> last_use;
  for (const int member : group) {
    for (const Value input : graph.nodes()[member].inputs) last_use[input.node] = member;
  }
  std::map<int, bool> follows_anchor;
  std::map<int, bool> follows_reduction;
  std::optional<int> end;
  int needed_until = 0;
  for (const int member : group) {
    const Node& node = graph.nodes()[member];
    follows_anchor[member] =
        splits_rows(node.op) || std::ranges::any_of(node.inputs, [&](Value x) { return follows_anchor[x.node]; });
    follows_reduction[member] =
        reduces_rows(node.op) || std::ranges::any_of(node.inputs, [&](Value x) { return follows_reduction[x.node]; });
    if (!follows_anchor[member]) continue;
    if (follows_reduction[member]) return end;
    if (needed_until <= member) end = member;
    needed_until = std::max(needed_until, last_use[member]);
  }
  return std::nullopt;
}

}  // namespace

Groups group_nodes(const Graph& graph, const std::vector<bool>& is_constant) {
  std::vector<int> ends;
  for (const std::vector<int>& group : form_groups(graph, is_constant, ends, /*mixes=*/true)) {
    if (const auto end = find_end_of_epilogue(graph, group)) ends.push_back(*end);
  }
  return form_groups(graph, is_constant, ends, /*mixes=*/false);
}

}  // namespace fusible
