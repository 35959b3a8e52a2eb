// The driver of rewrite rules.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>

#include "ir/graph.h"

namespace fusible {

class Rewriter;

struct Rule {
  /// Why a node that the rule replaces costs nothing, in words for the user.
  std::string_view reason;
  /// A value equal to `root`, or nothing. The root's inputs are already in their final form.
  std::optional<Value> (*apply)(Rewriter& rewriter, Value root);
};

/// Why a source node was removed, by its name.
using RemovalLog = std::map<std::string, std::string>;

/// For each node, whether it is an input or an output needs it.
std::vector<bool> find_live_nodes(const Graph& graph);

/// Rebuilds a graph node by node. Rules run on each node as it is added, those that they add included, so one walk
/// reaches a fixed point. Equal nodes are shared, and unused ones dropped.
class Rewriter {
 public:
  /// What takes the place of the old graph's node with this number, or nothing to copy it.
  using Replace = std::function<std::optional<Value>(Rewriter& rewriter, int node)>;

  static Graph run(const Graph& graph, std::span<const Rule> rules, RemovalLog& log, bool keeps_roundings = false,
                   const Replace& replace = {});

  /// The node comes from the sources of the one that is being rewritten.
  Value add(Op op, std::vector<Value> inputs) { return add(Node{std::move(op), std::move(inputs), sources_}); }
  Value add(Node node);
  /// The nodes that the current rule adds also come from the sources of `value`.
  void absorb(Value value);
  /// The new value for one of the old graph. It must be from an earlier node, or a constant.
  Value moved(Value old);

  /// Whether a cast that can change a value must stay.
  bool keeps_roundings() const { return keeps_roundings_; }
  bool is_constant(Value value) const { return is_constant_[value.node]; }
  /// The number of the last product, row reduction or tap of a window that the value follows from through maps,
  /// reshapes and transposes alone, or -1.
  int latest_anchor(Value value) const { return latest_anchors_[value.node]; }

  const Graph& graph() const { return graph_; }
  const TensorType& type(Value value) const { return graph_.type(value); }
  Value input(Value value, int index = 0) const { return graph_.producer(value).inputs.at(index); }
  /// The op that gives `value`, if it is a T.
  template <class T>
  const T* op(Value value) const {
    return graph_.producer(value).op.as<T>();
  }

 private:
  Rewriter(const Graph& old, std::span<const Rule> rules, RemovalLog& log, bool keeps_roundings)
      : old_(old), rules_(rules), log_(log), keeps_roundings_(keeps_roundings), first_results_(old.nodes().size()) {}
  Graph rebuild(const Replace& replace) &&;
  Value copy(int old_node);
  Value apply_rules(Value root);

  const Graph& old_;
  std::span<const Rule> rules_;
  RemovalLog& log_;
  bool keeps_roundings_;
  std::vector<Value> first_results_;  // By the old node.
  std::vector<bool> is_constant_;
  std::vector<int> latest_anchors_;
  Graph graph_;
  std::unordered_map<std::string, Value> known_;
  std::vector<std::string> sources_;  // Of the node that is being rebuilt.
  int depth_ = 0;
};

}  // namespace fusible
