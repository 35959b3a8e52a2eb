// map(concat(a, b), y) -> concat(map(a, y's part), map(b, y's part)), so that each part of the map can join the kernel
// that computes its input. So the rotary embedding of two joined streams ends in their own projections. Exact.
#include "ops/ops.h"
#include "passes/canonicalize.h"
#include "passes/groups.h"
#include "passes/node_kinds.h"
#include "passes/view_chain.h"

namespace fusible {
namespace {

// Where the view leaves an axis of its input, if it leaves it whole.
std::optional<int64_t> follow_axis(const Op& view, const Dims& input, const Dims& result, int64_t axis) {
  if (const auto* transpose = view.as<ops::Transpose>()) return ops::inverse_order(transpose->perm)[axis];
  if (const auto* slice = view.as<ops::Slice>()) return slice->axis != axis ? std::optional(axis) : std::nullopt;
  if (view.as<ops::Expand>() != nullptr) return input[axis] == result[axis] ? std::optional(axis) : std::nullopt;
  const Dim before = product(std::span(input).first(axis));
  for (int64_t own = 0; own < std::ssize(result); ++own) {
    if (result[own] == input[axis] && product(std::span(result).first(own)) == before) return own;
  }
  return std::nullopt;
}

class MapSplitter {
 public:
  explicit MapSplitter(const Graph& graph) : graph_(graph), users_(graph.nodes().size()) {
    for (const NamedValue& output : graph.outputs) users_[output.value.node].push_back(kOutput);
    for (int i = 0; const Node& node : graph.nodes()) {
      for (const Value input : node.inputs) users_[input.node].push_back(i);
      ++i;
    }
    const std::vector<bool> is_constant = find_constant_nodes(graph);
    const std::vector<std::vector<int>> groups = group_nodes(graph, is_constant);
    for (int i = 0; i < std::ssize(users_); ++i) {
      if (node(i).op.as<ops::Concat>() == nullptr || is_constant[i] || !parts_take_maps(i)) continue;
      auto split = find_only_reader(i);
      if (split && groups[split->map].size() == 1) splits_.try_emplace(split->map, std::move(*split));
    }
  }

  bool has_work() const { return !splits_.empty(); }

  std::optional<Value> replace(Rewriter& rw, int map) const {
    const auto found = splits_.find(map);
    if (found == splits_.end()) return std::nullopt;
    const Split& split = found->second;
    const int64_t axis = split.axes.at(map);
    std::vector<Value> results;
    for (Dim start; const Value part : node(split.concat).inputs) {
      const Dim size = graph_.type(part).shape[split.axes.at(split.concat)];
      std::vector<Value> inputs;
      for (const Value input : node(map).inputs) {
        inputs.push_back(split.axes.contains(input.node) ? over_part(rw, split, input, part, size)
                                                         : rw.add(ops::Slice{axis, start, size}, {rw.moved(input)}));
      }
      results.push_back(rw.add(node(map).op, inputs));
      start = start + size;
    }
    return rw.add(Node{ops::Concat{axis}, results, node(split.concat).sources});
  }

 private:
  static constexpr int kOutput = -1;
  // Each is a level of recursion. Exporters write a handful.
  static constexpr std::size_t kMostViews = 32;

  struct Split {
    int concat = 0, map = kOutput;
    /// The joined axis in the concatenation, its views and the map.
    std::map<int, int64_t> axes{};
  };

  const Node& node(int number) const { return graph_.nodes()[number]; }

  // No part needs a further launch if it is given, and would be copied, or if its kernel can take the map.
  bool parts_take_maps(int concat) const {
    return std::ranges::all_of(node(concat).inputs, [&](Value part) {
      const ViewChain chain = ViewChain{part}.unwrapped(graph_, is_view);
      const Op& op = node(chain.base.node).op;
      if (op.as<ops::Input>() != nullptr || op.as<ops::Constant>() != nullptr) return true;
      return users_[chain.base.node].size() == 1 && users_[part.node].size() == 1 &&
             (op.as<ops::Map>() != nullptr || is_product(op));
    });
  }

  std::optional<Split> find_only_reader(int concat) const {
    Split split{.concat = concat, .axes = {{concat, node(concat).op.as<ops::Concat>()->axis}}};
    for (std::vector<int> pending{concat}; !pending.empty();) {
      const int value = pending.back();
      pending.pop_back();
      for (const int user : users_[value]) {
        if (user == kOutput || split.axes.size() > kMostViews) return std::nullopt;
        const Node& reader = node(user);
        std::optional<int64_t> axis = split.axes.at(value);
        if (is_view(reader.op)) {
          axis = follow_axis(reader.op, graph_.type({value}).shape, reader.types[0].shape, *axis);
          pending.push_back(user);
        } else if (reader.op.as<ops::Map>() == nullptr || reduces_rows(reader.op) || reader.types.size() != 1 ||
                   (split.map != kOutput && split.map != user)) {
          return std::nullopt;
        } else {
          split.map = user;
        }
        if (!axis || split.axes.try_emplace(user, *axis).first->second != *axis) return std::nullopt;
      }
    }
    return split.map != kOutput ? std::optional(std::move(split)) : std::nullopt;
  }

  // A view of the concatenation, over one of its parts.
  Value over_part(Rewriter& rw, const Split& split, Value value, Value part, const Dim& size) const {
    if (value.node == split.concat) return rw.moved(part);
    const Node& view = node(value.node);
    const Value input = over_part(rw, split, view.inputs[0], part, size);
    Dims shape = view.types[0].shape;
    shape[split.axes.at(value.node)] = size;
    if (view.op.as<ops::Reshape>() != nullptr) return rw.add(ops::Reshape{shape}, {input});
    return rw.add(view.op.as<ops::Expand>() != nullptr ? ops::Expand{shape} : view.op, {input});
  }

  const Graph& graph_;
  std::vector<std::vector<int>> users_;
  std::map<int, Split> splits_;  // By the map.
};

}  // namespace

Graph split_maps(Graph graph, RemovalLog& log, bool keeps_roundings) {
  const MapSplitter splitter(graph);
  if (!splitter.has_work()) return graph;
  const Graph split = Rewriter::run(graph, layout_rules(), log, keeps_roundings,
                                    [&](Rewriter& rw, int node) { return splitter.replace(rw, node); });
  return merge_maps(canonicalize(split, log, keeps_roundings), log, keeps_roundings);
}

}  // namespace fusible
