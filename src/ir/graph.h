#pragma once

#include <compare>
#include <set>
#include <string>
#include <vector>

#include "ir/op.h"

namespace fusible {

constexpr int kMostNodes = 2'000'000;
constexpr int kDeepestRegion = 64;

/// One result of a node.
struct Value {
  int node = -1;
  int index = 0;
  auto operator<=>(const Value&) const = default;
};

class Graph;

struct Node {
  Op op;
  std::vector<Value> inputs{};
  /// The names of the model's nodes that it came from.
  std::vector<std::string> sources{};
  /// Bodies of control flow. They see only their own inputs, and share the symbols of the outer graph.
  std::vector<Graph> regions;  // Without braces, which clang would evaluate before Graph is complete.

  // Filled in by Graph::add.
  std::vector<TensorType> types{};
};

struct NamedValue {
  std::string name;
  Value value;
};

/// Distinct requirements, in the order in which they were met.
class Requirements {
 public:
  /// Names the first of the `sources` in its message.
  void add(Requirement requirement, std::span<const std::string> sources = {});

  auto begin() const { return list_.begin(); }
  auto end() const { return list_.end(); }

 private:
  std::vector<Requirement> list_;
  std::set<std::string> formulas_;
};

/// Nodes in an order of evaluation. A graph only grows; a pass builds a new one.
class Graph {
 public:
  /// Checks the node by its op's type rule, and returns its first result.
  Value add(Node node);
  Value add(Op op, std::vector<Value> inputs = {}) { return add(Node{std::move(op), std::move(inputs)}); }

  const std::vector<Node>& nodes() const { return nodes_; }
  const Node& producer(Value value) const { return nodes_.at(value.node); }
  /// Valid as long as the graph.
  const TensorType& type(Value value) const { return producer(value).types.at(value.index); }

  /// The model's names for the symbols s0, s1, ...
  std::vector<std::string> symbols;
  std::vector<NamedValue> inputs, outputs;
  /// Those of every node that was ever added, so that removing a node lets no bad input through.
  Requirements requirements;

 private:
  std::vector<Node> nodes_;
};

/// The symbols' values at these shapes of the graph's inputs. Refuses shapes that the graph does not allow.
Sizes solve_sizes(const Graph& graph, std::span<const Shape> input_shapes);

}  // namespace fusible
