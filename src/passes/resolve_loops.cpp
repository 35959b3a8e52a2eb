#include <algorithm>

#include "ops/ops.h"
#include "ops/subgraph.h"
#include "passes/cell_assembly.h"
#include "passes/recurrences.h"
#include "passes/single_steps.h"
#include "passes/stacking.h"
#include "passes/view_chain.h"

namespace fusible {
namespace {

// Written out, the steps are one launch sequence with no help from the host, but each may need its own kernels.
constexpr int64_t kMostUnrolledSteps = 32, kMostUnrolledNodes = 8192;

using Values = std::vector<Value>;

// Adds the nodes of a graph without control ops, and returns its outputs.
Values inline_graph(Builder& b, const Graph& graph, const Values& arguments, bool spells_cells) {
  return copy_nodes(graph, arguments, [&](Node node) -> Values {
    if (spells_cells && is_single_step(node)) return spell_single_step(b, node);
    b.set_sources(node.sources);
    if (const auto* gather = node.op.as<ops::Gather>()) return {b.gather(node.inputs[0], node.inputs[1], gather->axis)};
    return node.types.size() == 1 ? Values{b.add(node.op, node.inputs)} : add_with_results(b.graph(), std::move(node));
  });
}

// Reads a copy of the body, whose step and carried values are placeholders.
class LoopReader {
 public:
  LoopReader(Builder& builder, const Node& node) : b_(builder), node_(node), loop_(*node.op.as<ops::Loop>()) {
    const Graph& body = node.regions[0];
    for (int64_t i = 0; i <= loop_.carried; ++i)
      arguments_.push_back(b_.add(ops::Input{body.type(body.inputs[i].value)}));
    arguments_.insert(arguments_.end(), node.inputs.begin() + loop_.carried, node.inputs.end());
    outputs_ = inline_graph(b_, body, arguments_, /*spells_cells=*/true);
    end_ = static_cast<int>(b_.graph().nodes().size());
    find_dependences();
  }

  // Layers that share a loop become recurrences one after the other, each with those before it as its input.
  std::optional<Values> as_recurrences() {
    const auto add_cell = [&](int state) { return try_cell(state); };
    while (std::ranges::any_of(find_multiplied_states(), add_cell)) find_dependences();
    return finals_.empty() ? std::nullopt : collect_results();
  }

 private:
  enum Dependence : std::uint8_t { kOnNothing, kOnStep, kOnState };

  void find_dependences() {
    dependences_.clear();
    for (int number = first_; number < end_; ++number) {
      const int carried = number - first_ - 1;
      Dependence dependence = carried >= loop_.carried                   ? kOnNothing
                              : carried < 0 || finals_.contains(carried) ? kOnStep
                                                                         : kOnState;
      for (const Value input : b_.graph().nodes()[number].inputs)
        dependence = std::max(dependence, dependence_of(input));
      dependences_.push_back(dependence);
    }
  }

  bool try_cell(int multiplied) {
    states_ = {multiplied};
    find_twins();
    Dims shape = b_.shape(outputs_[multiplied]);
    if (!shape.back().is_constant()) return false;
    FoundCell cell{.steps = loop_.count,
                   .batch = product(std::span(shape).first(shape.size() - 1)),
                   .units = shape.back().value()};
    if (!read_cell(cell)) return false;
    b_.set_sources(sources());
    const auto results = add_found_cell(b_, cell);
    if (!results) return false;
    for (std::size_t state = 0; state < states_.size(); ++state) finals_[states_[state]] = (*results)[state + 1];
    for (const auto& [twin, state] : twins_) finals_.emplace(twin, finals_.at(state));
    shape.insert(shape.begin(), loop_.count);
    stacked_[outputs_[multiplied]] = b_.reshape(results->front(), shape);
    // What the body does with the new state may start before a reshape of it.
    for (Value state = outputs_[multiplied]; b_.graph().producer(state).op.as<ops::Reshape>() != nullptr;) {
      state = b_.graph().producer(state).inputs[0];
      shape = b_.shape(state);
      shape.insert(shape.begin(), loop_.count);
      stacked_[state] = b_.reshape(results->front(), shape);
    }
    first_states_.push_back(multiplied);
    return true;
  }

  Dependence dependence_of(Value value) const {
    return value.node < first_ ? kOnNothing : dependences_[value.node - first_];
  }

  std::optional<int> carried_by(Value value) const {
    const int number = value.node - first_ - 1;
    if (twins_.contains(number)) return twins_.at(number);
    return 0 <= number && number < loop_.carried ? std::optional(number) : std::nullopt;
  }

  // Whether they are one computation of the same values, if twins are taken to be equal.
  bool are_equal(Value a, Value b, int depth = 6) const {
    if (a == b || (carried_by(a) && carried_by(a) == carried_by(b))) return true;
    const Graph& graph = b_.graph();
    const auto uniform = find_uniform(graph, a);
    if (uniform && graph.type(a) == graph.type(b)) return uniform == find_uniform(graph, b);
    return depth > 0 && are_made_alike(graph, a, b) &&
           std::ranges::equal(graph.producer(a).inputs, graph.producer(b).inputs,
                              [&](Value x, Value y) { return are_equal(x, y, depth - 1); });
  }

  // Keras carries a masked layer's last output beside its state, which is the same.
  void find_twins() {
    std::erase_if(twins_, [&](const auto& twin) { return !finals_.contains(twin.first); });
    for (int i = 0; i < loop_.carried; ++i) {
      if (i == states_[0] || finals_.contains(i) || !are_equal(node_.inputs[i], node_.inputs[states_[0]])) continue;
      twins_[i] = states_[0];
      if (!are_equal(outputs_[i], outputs_[states_[0]])) twins_.erase(i);
    }
  }

  // Whether both choose one value by one mask. Where that value shows in the first, it is then the new state.
  bool is_masked_like(const Node& node, Value state) const {
    const Node& update = b_.graph().producer(state);
    const auto selects = [](const Node& choice) {
      const auto* map = choice.op.as<ops::Map>();
      return map != nullptr && choice.inputs.size() == 3 && map->program.instructions().size() == 4 &&
             map->program.instructions()[3].opcode == Opcode::kSelect;
    };
    return selects(node) && selects(update) && node.types == update.types &&
           are_equal(node.inputs[0], update.inputs[0]) && are_equal(node.inputs[1], update.inputs[1]);
  }

  std::vector<std::string> sources() const {
    std::vector<std::string> names = node_.sources;
    for (const Node& node : node_.regions[0].nodes()) {
      if (node.op.as<ops::Map>() != nullptr || is_single_step(node))
        names.insert(names.end(), node.sources.begin(), node.sources.end());
    }
    return names;
  }

  // Those that no cell has yet, in the order of their products.
  std::vector<int> find_multiplied_states() const {
    std::vector<int> states;
    for (const Node& node : std::span(b_.graph().nodes()).first(end_).subspan(first_)) {
      if (node.op.as<ops::MatMul>() == nullptr) continue;
      const Value operand = without_regrouping(b_.graph(), node.inputs[0]);
      const Node& producer = b_.graph().producer(operand);
      for (const Value part : producer.op.as<ops::Concat>() != nullptr ? producer.inputs : Values{operand}) {
        const auto carried = carried_by(without_regrouping(b_.graph(), part));
        if (carried && !finals_.contains(*carried) && std::ranges::count(states, *carried) == 0)
          states.push_back(*carried);
      }
    }
    return states;
  }

  int add_state(int carried) {
    const auto number = std::ranges::find(states_, carried) - states_.begin();
    if (number == std::ssize(states_)) states_.push_back(carried);
    return static_cast<int>(number);
  }

  bool read_cell(FoundCell& cell) {
    using enum CellReader::Role;
    CellReader reader(b_.graph(), cell.units, [&](Value value) {
      return dependence_of(value) != kOnState ? kGiven : carried_by(value) ? kState : kComputed;
    });
    // Reading one state's update may find further states.
    // NOLINTNEXTLINE(modernize-loop-convert)
    for (std::size_t state = 0; state < states_.size(); ++state) {
      const auto output = reader.read(outputs_[states_[state]]);
      if (!output) return false;
      reader.program.add_output(*output);
      cell.initial_states.push_back(node_.inputs[states_[state]]);
      while (cell.inputs.size() < reader.inputs.size()) {
        if (!resolve(cell.inputs.emplace_back(FoundCell::Input{reader.inputs[cell.inputs.size()]}))) return false;
      }
    }
    cell.program = reader.program;
    return true;
  }

  bool resolve(FoundCell::Input& input) {
    const Columns first = input.read.terms[0];
    if (first.weights && dependence_of(*first.weights) != kOnNothing) return false;
    if (dependence_of(first.value) == kOnState) {
      input.is_sum = first.weights.has_value();
      if (input.is_sum) return input.read.operand || carried_by(first.value) == states_[0];
      input.state = add_state(carried_by(first.value).value());
      return first.column == 0;
    }
    for (Columns& term : input.read.terms) {
      input.varies.push_back(dependence_of(term.value) != kOnNothing);
      const auto stacked = input.varies.back() ? stack(term.value) : term.value;
      if (!stacked || (term.weights && dependence_of(*term.weights) != kOnNothing)) return false;
      term.value = *stacked;
    }
    return true;
  }

  // A value of the body for all steps.
  std::optional<Value> stack(Value value, int depth = 0) {
    constexpr int kDeepest = 256;
    if (const auto found = stacked_.find(value); found != stacked_.end()) return found->second;
    if (dependence_of(value) == kOnNothing) return repeat_over_steps(b_, value, loop_.count);
    if (value.node == first_) return stacked_[value] = b_.add(ops::Iota{loop_.count});
    if (carried_by(value) || depth == kDeepest) return std::nullopt;
    Node node = b_.graph().producer(value);
    for (const int carried : first_states_) {
      const Value state = outputs_[carried];
      if (are_equal(value, state)) return stacked_.at(state);
      if (is_masked_like(node, state)) node.inputs[1] = state;
    }
    Values inputs;
    std::vector<bool> varies;
    for (const Value input : node.inputs) {
      varies.push_back(dependence_of(input) != kOnNothing);
      const auto stacked = varies.back() ? stack(input, depth + 1) : input;
      if (!stacked) return std::nullopt;
      inputs.push_back(*stacked);
    }
    const auto stacked = stack_node(b_, node, inputs, varies, loop_.count);
    if (stacked) stacked_[value] = *stacked;
    return stacked;
  }

  std::optional<Values> collect_results() {
    Values results;
    for (int i = 0; i < std::ssize(outputs_); ++i) {
      const auto result = finals_.contains(i) ? finals_.at(i) : stack(outputs_[i]);
      if (!result) return std::nullopt;
      const bool takes_last = i < loop_.carried && !finals_.contains(i);
      results.push_back(b_.reshape(takes_last ? last_of(*result, node_.inputs[i]) : *result, node_.types[i].shape));
    }
    return results;
  }

  // Such as a counter.
  Value last_of(Value stacked, Value initial) {
    return b_.slice(b_.concat({b_.unsqueeze(initial, 0), stacked}, 0), 0, loop_.count, 1);
  }

  Builder& b_;
  const Node& node_;
  const ops::Loop& loop_;
  const int first_ = static_cast<int>(b_.graph().nodes().size());
  int end_ = 0;
  Values arguments_, outputs_;
  std::vector<Dependence> dependences_;  // From the first node of the body on.
  std::vector<int> states_;              // Of the cell that is being read: which carried value each is.
  std::vector<int> first_states_;        // Of the cells that have been added.
  std::map<int, int> twins_;             // Carried values that always equal a cell's first state.
  std::map<int, Value> finals_;          // The carried values that those cells give.
  std::map<Value, Value> stacked_;
};

Values unroll(Builder& b, const Node& node, const ops::Loop& loop) {
  Values arguments = node.inputs;
  arguments.insert(arguments.begin(), Value{});
  std::vector<Values> pieces(node.types.size() - loop.carried);
  for (int64_t step = 0; step < loop.count.value(); ++step) {
    arguments[0] = b.size(step);
    const Values outputs = inline_graph(b, node.regions[0], arguments, /*spells_cells=*/false);
    std::copy_n(outputs.begin(), loop.carried, arguments.begin() + 1);
    for (std::size_t i = 0; i < pieces.size(); ++i) pieces[i].push_back(outputs[loop.carried + i]);
  }
  Values results(arguments.begin() + 1, arguments.begin() + 1 + loop.carried);
  b.set_sources(node.sources);
  for (const Values& parts : pieces) results.push_back(b.concat(parts, 0));
  for (std::size_t i = 0; i < results.size(); ++i) results[i] = b.conform(results[i], node.types[i].shape, "a result");
  return results;
}

std::optional<Values> resolve(Builder& b, const Node& node) {
  const auto* loop = node.op.as<ops::Loop>();
  // Sizes that change from step to step, or that only a call can tell, need the host.
  if (loop == nullptr || !loop->defines.empty() || loop->has_condition || has_control(node.regions[0]))
    return std::nullopt;
  const Graph& body = node.regions[0];
  const Requirements before = b.graph().requirements;
  for (const Requirement& requirement : body.requirements) b.graph().requirements.add(requirement);
  if (auto results = LoopReader(b, node).as_recurrences()) return results;
  const int64_t steps = loop->count.is_constant() ? loop->count.value() : 0;
  if (steps > 0 && steps <= kMostUnrolledSteps && steps * std::ssize(body.nodes()) <= kMostUnrolledNodes)
    return unroll(b, node, *loop);
  b.graph().requirements = before;
  return std::nullopt;
}

}  // namespace

Graph resolve_loops(const Graph& graph) {
  Graph resolved;
  Builder b(resolved);
  rebuild(graph, resolved, [&](Node node) {
    for (Graph& region : node.regions) {
      if (has_control(region)) region = resolve_loops(region);
    }
    const auto results = resolve(b, node);
    return results ? *results : add_with_results(resolved, std::move(node));
  });
  return without_unused(resolved);
}

}  // namespace fusible
