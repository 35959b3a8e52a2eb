// The driver of rewrite rules.
#pragma once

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

/// Rebuilds a graph node by node. Rules run on each node as it is added, those that they add included, so one walk
/// reaches a fixed point. Equal nodes are shared, and unused ones dropped.
class Rewriter {
 public:
  static Graph run(const Graph& graph, std::span<const Rule> rules, RemovalLog& log);

  Value add(Op op, std::vector<Value> inputs);

  const Graph& graph() const { return graph_; }
  const TensorType& type(Value value) const { return graph_.type(value); }
  Value input(Value value, int index = 0) const { return graph_.producer(value).inputs.at(index); }
  /// The op that gives `value`, if it is a T.
  template <class T>
  const T* op(Value value) const {
    return graph_.producer(value).op.as<T>();
  }

 private:
  Rewriter(std::span<const Rule> rules, RemovalLog& log) : rules_(rules), log_(log) {}
  Graph rebuild(const Graph& graph) &&;
  Value add(Node node);
  Value apply_rules(Value root);

  std::span<const Rule> rules_;
  RemovalLog& log_;
  Graph graph_;
  std::unordered_map<std::string, Value> known_;
  std::vector<std::string> sources_;  // Of the node that is being rebuilt.
  int depth_ = 0;
};

}  // namespace fusible
