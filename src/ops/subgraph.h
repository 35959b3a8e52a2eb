// Parts of a graph as graphs of their own.
#pragma once

#include <functional>
#include <map>

#include "ir/graph.h"
#include "ir/symbols.h"

namespace fusible {

/// Those in its attributes, in its types, and those that its regions take from outside.
Symbols symbols_of(const Node& node);
Symbols symbols_of(const Requirements& requirements);
/// Those of all its nodes and requirements.
Symbols symbols_of(const Graph& graph);
/// For each symbol, the control op that gives it its value, or -1.
std::vector<int> find_definitions(const Graph& graph);

bool has_control(const Graph& graph);
/// For each node, whether it follows from constants and sizes alone.
std::vector<bool> find_recipes(const Graph& graph);

std::vector<Value> add_with_results(Graph& graph, Node node);

/// Takes a node whose inputs are values of another graph already, and returns what stands for its results there.
using AddNode = std::function<std::vector<Value>(Node)>;
/// Values of a graph that its nodes and outputs read in the place of others.
using Substitutes = std::map<Value, Value>;

/// Gives each node to `add`, in their own order as far as the substitutes allow, and returns the outputs.
/// `arguments` stand for the inputs.
std::vector<Value> copy_nodes(const Graph& source, std::span<const Value> arguments, const AddNode& add,
                              const Substitutes& substitutes = {});
/// The same into an empty graph, which also gets the source's symbols, requirements, inputs and outputs.
void rebuild(const Graph& source, Graph& copy, const AddNode& add, const Substitutes& substitutes = {});

/// Copies nodes into a new graph. What a copied node reads from one that is not copied becomes an input, unless it
/// follows from constants and sizes alone: then it is computed again, so that weights stay recipes.
class Subgraph {
 public:
  explicit Subgraph(const Graph& source);

  /// In the order of the source's nodes.
  void copy(int node);
  /// The value that stands for one of the source.
  Value find(Value value);

  Graph graph;
  /// For each of the new graph's inputs, the source's value.
  std::vector<Value> captured;

 private:
  Value capture(Value value);

  const Graph& source_;
  std::vector<bool> is_recipe_;
  std::map<int, int> copied_;
  std::map<Value, Value> inputs_;
};

/// Which nodes are needed for these values and requirements, for their elements or their sizes. Only those from
/// `first` on are followed.
std::vector<bool> find_needed(const Graph& graph, std::span<const Value> values, const Requirements& requirements,
                              int first = 0);

/// The nodes from `first` on that `outputs` and `requirements` need. The values of `inputs` are its first inputs.
Subgraph cut_out(const Graph& graph, int first, std::span<const Value> inputs, std::span<const Value> outputs,
                 const Requirements& requirements);

/// Without the nodes that no output needs.
Graph without_unused(const Graph& graph);

}  // namespace fusible
