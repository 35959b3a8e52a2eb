#include "ops/subgraph.h"

#include <algorithm>
#include <ranges>

#include "ops/op_list.h"

namespace fusible {
namespace {

// Visits an op's attributes.
struct SizeCollector {
  void operator()(std::string_view, const Dim& size) { sizes.push_back(size); }
  void operator()(std::string_view name, const TensorType& type) { (*this)(name, type.shape); }
  template <class T>
  void operator()(std::string_view name, const std::vector<T>& values) {
    for (const T& value : values) (*this)(name, value);
  }
  void operator()(std::string_view, const auto&) {}

  Dims sizes;
};

template <class... Ops>
void collect_sizes(const Op& op, SizeCollector& collector, ops::OpList<Ops...>) {
  const auto visit = [&]<class T>(const T* held) {
    if (held != nullptr) T(*held).attributes(collector);
  };
  (visit(op.as<Ops>()), ...);
}

}  // namespace

Symbols symbols_of(const Requirements& requirements) {
  Symbols symbols;
  for (const Requirement& requirement : requirements)
    symbols.merge(symbols_of(Dims{requirement.got, requirement.wanted}));
  return symbols;
}

Symbols symbols_of(const Node& node) {
  SizeCollector collector;
  collect_sizes(node.op, collector, ops::AllOps{});
  collector("types", node.types);
  Symbols symbols = symbols_of(collector.sizes);
  for (const Graph& region : node.regions) {
    Symbols outer = symbols_of(region);
    for (const Node& inner : region.nodes()) {
      for (const int own : symbols_of(ops::defined_by(inner.op))) outer.erase(own);
    }
    symbols.merge(outer);
  }
  return symbols;
}

Symbols symbols_of(const Graph& graph) {
  Symbols symbols = symbols_of(graph.requirements);
  for (const Node& node : graph.nodes()) symbols.merge(symbols_of(node));
  return symbols;
}

std::vector<int> find_definitions(const Graph& graph) {
  std::vector<int> definitions(graph.symbols.size(), -1);
  for (int number = 0; const Node& node : graph.nodes()) {
    for (const int symbol : symbols_of(ops::defined_by(node.op))) definitions.at(symbol) = number;
    ++number;
  }
  return definitions;
}

bool has_control(const Graph& graph) { return std::ranges::any_of(graph.nodes(), ops::is_control, &Node::op); }

std::vector<bool> find_recipes(const Graph& graph) {
  std::vector<bool> is_recipe;
  for (const Node& node : graph.nodes()) {
    is_recipe.push_back(node.op.as<ops::Input>() == nullptr && !ops::is_control(node.op) &&
                        std::ranges::all_of(node.inputs, [&](Value input) { return is_recipe[input.node]; }));
  }
  return is_recipe;
}

std::vector<Value> copy_nodes(const Graph& source, std::span<const Value> arguments, const AddNode& add,
                              const Substitutes& substitutes) {
  std::vector<std::optional<std::vector<Value>>> results(source.nodes().size());
  for (std::size_t i = 0; i < arguments.size(); ++i) results[source.inputs[i].value.node] = {arguments[i]};
  const auto replaced = [&](Value value) { return substitutes.contains(value) ? substitutes.at(value) : value; };
  const auto moved = [&](Value value) { return results[replaced(value).node].value().at(replaced(value).index); };
  for (int root = 0; root < std::ssize(results); ++root) {
    // A substitute may come from a later node than its reader.
    for (std::vector pending{root}; !pending.empty();) {
      const int number = pending.back();
      for (const Value input : source.nodes()[number].inputs | std::views::reverse) {
        if (!results[replaced(input).node]) pending.push_back(replaced(input).node);
      }
      if (pending.back() != number) continue;
      pending.pop_back();
      if (results[number]) continue;
      Node node = source.nodes()[number];
      for (Value& input : node.inputs) input = moved(input);
      results[number] = add(std::move(node));
    }
  }
  std::vector<Value> outputs;
  for (const NamedValue& output : source.outputs) outputs.push_back(moved(output.value));
  return outputs;
}

std::vector<Value> add_with_results(Graph& graph, Node node) {
  const int number = graph.add(std::move(node)).node;
  std::vector<Value> results;
  for (int i = 0; i < std::ssize(graph.nodes()[number].types); ++i) results.push_back({number, i});
  return results;
}

void rebuild(const Graph& source, Graph& copy, const AddNode& add, const Substitutes& substitutes) {
  copy.symbols = source.symbols;
  copy.requirements = source.requirements;
  std::vector<Value> arguments;
  for (const auto& [name, value] : source.inputs) {
    arguments.push_back(copy.add(source.producer(value)));
    copy.inputs.push_back({name, arguments.back()});
  }
  for (const Value output : copy_nodes(source, arguments, add, substitutes))
    copy.outputs.push_back({source.outputs[copy.outputs.size()].name, output});
}

Subgraph::Subgraph(const Graph& source) : source_(source), is_recipe_(find_recipes(source)) {
  graph.symbols = source.symbols;
}

void Subgraph::copy(int node) {
  if (copied_.contains(node) || inputs_.contains({node})) return;
  Node copy = source_.nodes()[node];
  for (Value& input : copy.inputs) input = find(input);
  copied_[node] = graph.add(std::move(copy)).node;
}

Value Subgraph::find(Value value) {
  if (is_recipe_[value.node] && !copied_.contains(value.node)) {
    std::set<int> recipe;
    for (std::vector pending{value.node}; !pending.empty();) {
      const int node = pending.back();
      pending.pop_back();
      if (copied_.contains(node) || !recipe.insert(node).second) continue;
      for (const Value input : source_.nodes()[node].inputs) pending.push_back(input.node);
    }
    for (const int node : recipe) {
      Node copy = source_.nodes()[node];
      for (Value& input : copy.inputs) input.node = copied_.at(input.node);
      copied_[node] = graph.add(std::move(copy)).node;
    }
  }
  const auto copied = copied_.find(value.node);
  return copied != copied_.end() ? Value{copied->second, value.index} : capture(value);
}

Value Subgraph::capture(Value value) {
  const auto [entry, is_new] = inputs_.try_emplace(value);
  if (is_new) {
    entry->second = graph.add(ops::Input{source_.type(value)});
    graph.inputs.push_back({fmt::format("input {}", captured.size()), entry->second});
    captured.push_back(value);
  }
  return entry->second;
}

std::vector<bool> find_needed(const Graph& graph, std::span<const Value> values, const Requirements& requirements,
                              int first) {
  const std::vector<int> definitions = find_definitions(graph);
  std::vector<bool> needed(graph.nodes().size());
  const auto need_sizes = [&](const Symbols& symbols) {
    for (const int symbol : symbols) {
      if (symbol < std::ssize(definitions) && definitions[symbol] >= 0) needed[definitions[symbol]] = true;
    }
  };
  for (const Value value : values) needed[value.node] = true;
  need_sizes(symbols_of(requirements));
  for (auto i = std::ssize(needed) - 1; i >= first; --i) {
    if (!needed[i]) continue;
    for (const Value input : graph.nodes()[i].inputs) needed[input.node] = true;
    need_sizes(symbols_of(graph.nodes()[i]));
  }
  return needed;
}

Subgraph cut_out(const Graph& graph, int first, std::span<const Value> inputs, std::span<const Value> outputs,
                 const Requirements& requirements) {
  Subgraph part(graph);
  part.graph.requirements = requirements;
  for (const Value input : inputs) part.find(input);
  const std::vector<bool> needed = find_needed(graph, outputs, requirements, first);
  for (int i = first; i < std::ssize(needed); ++i) {
    if (needed[i]) part.copy(i);
  }
  for (const Value output : outputs) {
    const Value found = part.find(output);
    part.graph.outputs.push_back({fmt::format("output {}", part.graph.outputs.size()), found});
  }
  return part;
}

Graph without_unused(const Graph& graph) {
  const auto values_of = [](std::span<const NamedValue> named) {
    std::vector<Value> values;
    for (const NamedValue& entry : named) values.push_back(entry.value);
    return values;
  };
  Graph kept = cut_out(graph, 0, values_of(graph.inputs), values_of(graph.outputs), graph.requirements).graph;
  for (std::size_t i = 0; i < graph.inputs.size(); ++i) kept.inputs[i].name = graph.inputs[i].name;
  for (std::size_t i = 0; i < graph.outputs.size(); ++i) kept.outputs[i].name = graph.outputs[i].name;
  if (has_control(kept)) return kept;
  const Symbols used = symbols_of(kept);
  kept.symbols.resize(used.empty() ? 0 : *used.rbegin() + 1);
  return kept;
}

}  // namespace fusible
