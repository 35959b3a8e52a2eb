// The steps of an unrolled cell are products by one matrix, each of an operand that follows from the product before.
#include <algorithm>
#include <ranges>
#include <set>

#include "ops/ops.h"
#include "ops/subgraph.h"
#include "passes/canonicalize.h"
#include "passes/cell_assembly.h"
#include "passes/node_kinds.h"
#include "passes/recurrences.h"
#include "passes/single_steps.h"
#include "passes/stacking.h"
#include "passes/view_chain.h"

namespace fusible {
namespace {

constexpr int kFewestSteps = 3;

using Values = std::vector<Value>;

Graph with_substitutes(const Graph& graph, const Substitutes& substitutes) {
  Graph copy;
  rebuild(graph, copy, [&](Node node) { return add_with_results(copy, std::move(node)); }, substitutes);
  return without_unused(copy);
}

// The products of each matrix that has enough of them, by the first product.
std::vector<std::vector<int>> find_chains(const Graph& graph) {
  std::map<Value, std::vector<int>> by_weights;
  for (int number = 0; const Node& node : graph.nodes()) {
    if (node.op.as<ops::MatMul>() != nullptr && graph.type(node.inputs[1]).rank() == 2)
      by_weights[node.inputs[1]].push_back(number);
    ++number;
  }
  std::vector<std::vector<int>> chains;
  for (auto& [weights, products] : by_weights) {
    if (std::ssize(products) >= kFewestSteps) chains.push_back(std::move(products));
  }
  std::ranges::sort(chains);
  return chains;
}

class Chain {
 public:
  Chain(Builder& builder, const std::vector<int>& products)
      : b_(builder), graph_(builder.graph()), products_(products) {}

  std::optional<Substitutes> roll_up() {
    if (!find_operands()) return std::nullopt;
    find_steps();
    const int last = static_cast<int>(products_.size()) - 1;
    const int middle = last / 2;
    auto model = read(middle, operands_[middle + 1]);
    if (!model) return std::nullopt;
    steps_.emplace(middle, std::move(*model));
    for (int step = middle - 1; step >= 0 && add_step(step, operands_[step + 1]);) --step;
    int step = middle + 1;
    while (step < last && add_step(step, operands_[step + 1])) ++step;
    // No later product says which value is the last step's result.
    for (int node = products_[last]; step == last && node < std::ssize(step_of_); ++node) {
      const bool is_like =
          step_of_[node] == last && graph_.nodes()[node].types == graph_.producer(operands_[last]).types;
      if (is_like && add_step(last, {node})) break;
    }
    return std::ssize(steps_) >= kFewestSteps ? assemble() : std::nullopt;
  }

 private:
  static constexpr int kNone = -1;

  struct Step {
    CellReader reader;
    int output = 0;
    Value result;
  };

  Values parts_of(int product) const {
    const Value operand = without_regrouping(graph_, graph_.nodes()[product].inputs[0]);
    const Node& node = graph_.producer(operand);
    Values parts = node.op.as<ops::Concat>() != nullptr ? node.inputs : Values{operand};
    for (Value& part : parts) part = without_regrouping(graph_, part);
    return parts;
  }

  // Of an input and a state side by side, the state is the part that follows from the first product.
  bool find_operands() {
    std::vector<bool> follows(products_[1] + 1);
    follows[products_[0]] = true;
    for (int node = products_[0] + 1; node < products_[1]; ++node) {
      follows[node] =
          std::ranges::any_of(graph_.nodes()[node].inputs, [&](Value input) { return follows[input.node]; });
    }
    const Values parts = parts_of(products_[1]);
    const auto place = std::ranges::find_if(parts, [&](Value part) { return follows[part.node]; }) - parts.begin();
    if (place == std::ssize(parts) || !graph_.type(parts[place]).shape.back().is_constant()) return false;
    for (const int product : products_) {
      if (parts_of(product).size() != parts.size()) return false;
      operands_.push_back(parts_of(product)[place]);
    }
    units_ = graph_.type(operands_[1]).shape.back().value();
    return true;
  }

  // A node is of the last step whose operand it depends on. The first operand may be zeros that other layers start
  // from too, so that step starts at the products by the matrices that the second has.
  void find_steps() {
    std::set<Value> matrices;
    const auto multiplies = [&](int node, Value operand) {
      return graph_.nodes()[node].op.as<ops::MatMul>() != nullptr && std::ranges::count(parts_of(node), operand) > 0;
    };
    const int count = static_cast<int>(graph_.nodes().size());
    for (int node = 0; node < count; ++node) {
      if (multiplies(node, operands_[1])) matrices.insert(graph_.nodes()[node].inputs[1]);
    }
    std::map<Value, int> starts;
    for (int step = 1; step < std::ssize(operands_); ++step) starts[operands_[step]] = step;
    for (int node = 0; node < count; ++node) {
      const Values& inputs = graph_.nodes()[node].inputs;
      int step = multiplies(node, operands_[0]) && matrices.contains(inputs[1]) ? 0 : kNone;
      for (const Value input : inputs)
        step = std::max(step, starts.contains(input) ? starts[input] : step_of_[input.node]);
      step_of_.push_back(step);
    }
  }

  std::optional<Step> read(int step, Value result) const {
    using enum CellReader::Role;
    CellReader reader(graph_, units_, [this, step](Value value) {
      const int own = step_of_[value.node];
      return value == operands_[step] ? kState : own == step ? kComputed : own == kNone ? kGiven : kState;
    });
    const auto output = step_of_[result.node] == step ? reader.read(result) : std::nullopt;
    return output ? std::optional(Step{std::move(reader), *output, result}) : std::nullopt;
  }

  bool add_step(int number, Value result) {
    const auto same_place = [](const Columns& a, const Columns& b) {
      return a.column == b.column && a.weights == b.weights && a.first_row == b.first_row;
    };
    const auto same_input = [&](const CellInput& a, const CellInput& b) {
      return a.operand == b.operand && std::ranges::equal(a.terms, b.terms, same_place);
    };
    auto step = read(number, result);
    const Step& model = steps_.begin()->second;
    if (!step || step->output != model.output || !(step->reader.program == model.reader.program) ||
        !std::ranges::equal(step->reader.inputs, model.reader.inputs, same_input)) {
      return false;
    }
    steps_.emplace(number, std::move(*step));
    return true;
  }

  Values in_each_step(std::size_t input, std::size_t term) const {
    Values values;
    for (const auto& [number, step] : steps_) values.push_back(step.reader.inputs[input].terms[term].value);
    return values;
  }

  // The state whose new value in each step is what the next one reads.
  std::optional<int> find_state(const Values& read, FoundCell& cell) {
    const Step& first = steps_.begin()->second;
    for (int instruction = 0; instruction < std::ssize(first.reader.program.instructions()); ++instruction) {
      const auto gives = [&](const auto& entry, Value next) {
        return entry.second.reader.value_of(instruction) == next;
      };
      if (!std::equal(steps_.begin(), std::prev(steps_.end()), read.begin() + 1, gives)) continue;
      const auto state = std::ranges::find(cell.program.outputs(), instruction) - cell.program.outputs().begin();
      if (state == std::ssize(cell.initial_states)) {
        cell.program.add_output(instruction);
        cell.initial_states.push_back(read[0]);
      }
      return cell.initial_states[state] == read[0] ? std::optional(static_cast<int>(state)) : std::nullopt;
    }
    return std::nullopt;
  }

  bool resolve(std::size_t number, FoundCell& cell) {
    FoundCell::Input input{steps_.rbegin()->second.reader.inputs[number]};
    const Columns first = input.read.terms[0];
    if (step_of_[first.value.node] != kNone) {
      input.is_sum = first.weights.has_value();
      const auto state = input.read.operand ? 0 : find_state(in_each_step(number, 0), cell);
      if (!state || (input.is_sum ? *state : first.column) != 0) return false;
      if (!input.is_sum) input.state = state;
    }
    for (std::size_t term = 0; step_of_[first.value.node] == kNone && term < input.read.terms.size(); ++term) {
      const Values values = in_each_step(number, term);
      const auto is_unfit = [&](Value value) {
        return step_of_[value.node] != kNone || graph_.type(value) != graph_.type(values[0]);
      };
      if (std::ranges::any_of(values, is_unfit)) return false;
      input.varies.push_back(std::ranges::count(values, values[0]) < std::ssize(values));
      if (input.varies.back() && !stacked_.contains(values)) stacked_[values] = stack_values(b_, values);
      if (input.varies.back()) input.read.terms[term].value = stacked_[values];
    }
    cell.inputs.push_back(std::move(input));
    return true;
  }

  std::optional<Substitutes> assemble() {
    const Step& last = steps_.rbegin()->second;
    const Dims shape = graph_.type(last.result).shape;
    FoundCell cell{last.reader.program,
                   {},
                   {operands_[steps_.begin()->first]},
                   std::ssize(steps_),
                   product(std::span(shape).first(shape.size() - 1)),
                   units_};
    cell.program.add_output(last.output);
    for (std::size_t input = 0; input < last.reader.inputs.size(); ++input) {
      if (!resolve(input, cell)) return std::nullopt;
    }
    std::vector<std::string> sources;
    for (const auto& [number, step] : steps_)
      std::ranges::copy(graph_.nodes()[products_[number]].sources, std::back_inserter(sources));
    b_.set_sources(sources);
    const auto results = add_found_cell(b_, cell);
    if (!results) return std::nullopt;
    b_.set_sources({});
    Substitutes substitutes;
    const auto replace = [&](Value old, Value rows) { substitutes[old] = b_.reshape(rows, graph_.type(old).shape); };
    for (int64_t time = 0; const auto& [number, step] : steps_)
      replace(step.result, b_.slice(results->front(), 0, time++, 1));
    for (std::size_t state = 1; state < cell.initial_states.size(); ++state) {
      if (const auto old = last.reader.value_of(cell.program.outputs()[state])) replace(*old, (*results)[state + 1]);
    }
    return substitutes;
  }

  Builder& b_;
  const Graph& graph_;
  const std::vector<int>& products_;
  Values operands_;
  int64_t units_ = 0;
  std::vector<int> step_of_;  // By node.
  std::map<int, Step> steps_;
  std::map<Values, Value> stacked_;
};

bool roll_up_one(Graph& graph) {
  for (const std::vector<int>& products : find_chains(graph)) {
    Builder b(graph);
    if (const auto substitutes = Chain(b, products).roll_up()) {
      graph = with_substitutes(graph, *substitutes);
      return true;
    }
  }
  return false;
}

// A concatenation of what is done to each step's output becomes that, done to all of them at once.
Graph with_steps_joined(Graph graph) {
  Builder b(graph);
  Substitutes substitutes;
  for (int number = 0, count = static_cast<int>(graph.nodes().size()); number < count; ++number) {
    const Node node = graph.nodes()[number];
    const auto* concat = node.op.as<ops::Concat>();
    const auto is_unlike = [&](Value part) { return graph.type(part) != graph.type(node.inputs[0]); };
    if (concat == nullptr || node.types[0].rank() == kMaxRank || std::ranges::any_of(node.inputs, is_unlike)) continue;
    if (const auto stacked = stack_alike(b, node.inputs)) {
      substitutes[{number}] = b.reshape(b.move_axis(*stacked, 0, concat->axis), node.types[0].shape);
    }
  }
  return with_substitutes(graph, substitutes);
}

// Some exporters write the weights out again for each step.
Substitutes find_copies(const Graph& graph) {
  constexpr std::size_t kSample = 64;
  std::map<std::tuple<DType, Shape, std::string_view>, Values> alike;
  const auto bytes_of = [&](Value value) {
    const Tensor& tensor = graph.producer(value).op.as<ops::Constant>()->value;
    return std::string_view(tensor.as<char>(), tensor.bytes());
  };
  Substitutes copies;
  for (int number = 0; number < std::ssize(graph.nodes()); ++number) {
    const auto* constant = graph.nodes()[number].op.as<ops::Constant>();
    if (constant == nullptr) continue;
    const std::string_view bytes = bytes_of({number});
    Values& others = alike[{constant->value.dtype, constant->value.shape, bytes.substr(bytes.size() / 2, kSample)}];
    const auto same = std::ranges::find(others, bytes, bytes_of);
    if (same != others.end()) {
      copies[{number}] = *same;
    } else {
      others.push_back({number});
    }
  }
  return copies;
}

bool reuses_weights(const Graph& graph, const Substitutes& copies) {
  std::map<Value, int> uses;
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    if (node.op.as<ops::MatMul>() == nullptr) return false;
    const Value weights = ViewChain{node.inputs[1]}.unwrapped(graph, is_view).base;
    return ++uses[copies.contains(weights) ? copies.at(weights) : weights] >= kFewestSteps;
  });
}

// Only those that share their weights with others are steps of a loop.
Graph with_single_steps_spelled(Graph graph, RemovalLog& log) {
  if (std::ranges::count_if(graph.nodes(), is_single_step) < kFewestSteps) return graph;
  std::map<Value, int> uses;
  for (const Node& node : graph.nodes()) {
    if (is_single_step(node)) ++uses[node.inputs[ops::Recurrence::kWeights]];
  }
  Builder b(graph);
  Substitutes substitutes;
  for (int number = 0, count = static_cast<int>(graph.nodes().size()); number < count; ++number) {
    const Node node = graph.nodes()[number];
    if (!is_single_step(node) || uses[node.inputs[ops::Recurrence::kWeights]] < kFewestSteps) continue;
    for (int i = 0; const Value result : spell_single_step(b, node)) substitutes[{number, i++}] = result;
  }
  return Rewriter::run(with_substitutes(graph, substitutes), layout_rules(), log);
}

}  // namespace

std::optional<Graph> roll_up_cells(const Graph& graph, RemovalLog& log) {
  const Substitutes copies = find_copies(graph);
  if (!reuses_weights(graph, copies) && std::ranges::count_if(graph.nodes(), is_single_step) < kFewestSteps)
    return std::nullopt;
  Graph rolled = with_single_steps_spelled(Rewriter::run(with_substitutes(graph, copies), layout_rules(), log), log);
  if (!roll_up_one(rolled)) return std::nullopt;
  while (roll_up_one(rolled)) {
  }
  rolled = with_steps_joined(std::move(rolled));
  std::set<std::string> kept;
  for (const Node& node : rolled.nodes()) kept.insert(node.sources.begin(), node.sources.end());
  for (const Node& node : graph.nodes()) {
    for (const std::string& source : node.sources) {
      if (!kept.contains(source)) log.emplace(source, "it is part of an unrolled cell, which became a recurrence");
    }
  }
  return rolled;
}

}  // namespace fusible
