#include "passes/cell_assembly.h"

#include <algorithm>
#include <array>

#include "ops/ops.h"
#include "ops/recurrent_layers.h"
#include "passes/idioms.h"
#include "passes/node_kinds.h"
#include "passes/simplify.h"
#include "passes/view_chain.h"

namespace fusible {
namespace {

// In the order of a Recurrence's cell.
enum class Kind : std::uint8_t { kStepInput, kParameter, kState, kSum, kSecondSum };

struct Slot {
  Kind kind;
  FoundCell::Input input;
};

// (1 - t) * a + t * b and (b - a) * t + a -> lerp(a, b, t), which range analysis knows to stay between a and b.
std::optional<std::vector<Term>> match_lerp(Term sum) {
  for (int i = 0; sum.is(Opcode::kAdd) && i < 8; ++i) {
    const Term left = sum[i % 2];
    const Term right = sum[1 - i % 2];
    if (!left.is(Opcode::kMultiply) || !left[i / 2 % 2].is(Opcode::kSubtract)) continue;
    const Term difference = left[i / 2 % 2];
    const Term factor = left[1 - i / 2 % 2];
    if (difference[1] == right) return {{right, difference[0], factor}};
    if (difference[0].constant() == 1 && right.is(Opcode::kMultiply) && right[i / 4] == difference[1]) {
      return {{factor, right[1 - i / 4], difference[1]}};
    }
  }
  return std::nullopt;
}

Program with_lerps(const Program& program) {
  Program changed;
  std::vector<int> moved;
  for (Instruction instruction : program.instructions()) {
    if (const auto operands = match_lerp({program, static_cast<int>(moved.size())})) {
      instruction = {Opcode::kLerp, instruction.dtype};
      for (const Term& operand : *operands) instruction.operands.push_back(operand.number());
    }
    for (int& operand : instruction.operands) operand = moved[operand];
    moved.push_back(changed.add(std::move(instruction)));
  }
  for (const int output : program.outputs()) changed.add_output(moved[output]);
  return changed.pruned();
}

// Numbers the inputs as the program meets them, whatever its spelling. Returns their old numbers.
std::vector<int> put_in_order(Program& program, std::span<const Kind> kinds) {
  std::vector<InputKey> keys;
  for (std::uint64_t states = 0; const Kind kind : kinds) {
    keys.push_back({static_cast<std::uint64_t>(kind) + (kind == Kind::kState ? 8 * states++ : 0)});
  }
  return order_program(program, keys, 0);
}

struct KnownCell {
  Program program;
  std::vector<Kind> kinds;
};

std::vector<KnownCell> known_cells() {
  const Activation gate = [](Expr x) { return sigmoid(x); };
  const Activation squash = [](Expr x) { return tanh(x); };
  std::vector<KnownCell> cells;
  const auto add = [&](RecurrentLayer layer, std::array<int64_t, 5> counts) {
    layer.directions = {{false, {layer.kind == CellKind::kRnn ? squash : gate, squash, squash}}};
    cells.push_back({write_cell(layer, layer.directions[0], counts[1], counts[2])});
    for (std::size_t kind = 0; kind < counts.size(); ++kind) {
      cells.back().kinds.insert(cells.back().kinds.end(), counts[kind], static_cast<Kind>(kind));
    }
  };
  add({.kind = CellKind::kLstm}, {4, 0, 2, 4, 0});
  add({.kind = CellKind::kGru, .resets_after_product = true}, {3, 1, 1, 3, 0});
  add({.kind = CellKind::kGru, .resets_after_product = true}, {3, 0, 1, 3, 0});
  add({.kind = CellKind::kGru}, {3, 0, 1, 2, 1});
  add({.kind = CellKind::kRnn}, {1, 0, 1, 1, 0});
  return cells;
}

class Assembler {
 public:
  Assembler(Builder& builder, const FoundCell& cell) : b_(builder), cell_(cell) {}

  std::vector<Value> assemble() {
    ops::Recurrence op{{0}, {write_cell()}, {count(Kind::kSum)}, std::ssize(cell_.initial_states)};
    if (count(Kind::kSecondSum) > 0) op.product_gates.push_back(count(Kind::kSecondSum));
    std::vector<Value> inputs{step_inputs(), weights(), parameters()};
    const DType dtype = b_.dtype(inputs[1]);
    const Dims state_shape{1, cell_.batch, units_};
    for (const Value state : cell_.initial_states) {
      const auto uniform = find_uniform(b_.graph(), state);
      inputs.push_back(
          b_.broadcast_to(uniform ? b_.scalar(*uniform, dtype) : b_.cast(as_matrix(state, false), dtype), state_shape));
    }
    b_.set_sources(sources_);
    const Value outputs = b_.add(op, inputs);
    std::vector results{b_.reshape(outputs, {cell_.steps, cell_.batch, units_})};
    for (int s = 0; s < op.states; ++s) {
      // A Recurrence of no steps gives zeros.
      Value last{outputs.node, s + 1};
      if (!(cell_.steps - 1).never_negative()) {
        last = b_.map({b_.size(cell_.steps), last, inputs[ops::Recurrence::kFirstState + s]},
                      [](auto in) { return select(in[0] > 0, in[1], in[2]); });
      }
      results.push_back(b_.cast(b_.squeeze(last, 0), b_.dtype(cell_.initial_states[s])));
    }
    results[0] = b_.cast(results[0], b_.dtype(cell_.initial_states[0]));
    return results;
  }

 private:
  int64_t count(Kind kind) const { return std::ranges::count(slots_, kind, &Slot::kind); }

  std::vector<Kind> kinds() const {
    std::vector<Kind> kinds;
    std::ranges::transform(slots_, std::back_inserter(kinds), &Slot::kind);
    return kinds;
  }

  // The one row that a value repeats.
  std::optional<Value> find_row(Value value) const {
    while (b_.rank(value) > 0 && product(b_.shape(value)) != b_.shape(value).back()) {
      const Node& node = b_.graph().producer(value);
      const Value base = node.op.as<ops::Expand>() != nullptr ? node.inputs[0] : without_regrouping(b_.graph(), value);
      if (base == value) return std::nullopt;
      value = base;
    }
    return value;
  }

  bool is_bias(const FoundCell::Input& input, std::size_t term) const {
    return !input.varies[term] && !input.read.terms[term].weights && find_row(input.read.terms[term].value);
  }

  Kind kind_of(const FoundCell::Input& input) const {
    if (input.is_sum) return input.read.operand ? Kind::kSecondSum : Kind::kSum;
    for (std::size_t term = 0; term < input.varies.size(); ++term) {
      if (!is_bias(input, term)) return Kind::kStepInput;
    }
    return Kind::kParameter;
  }

  int add_input(Program& program, const FoundCell::Input& input) {
    if (input.state) return program.input(*input.state, DType::kF32);
    const Kind kind = kind_of(input);
    const Value first = input.read.terms[0].value;
    if (kind == Kind::kParameter && input.read.terms.size() == 1 && product(b_.shape(find_row(first).value())) == 1) {
      if (const auto number = find_uniform(b_.graph(), first)) return program.constant(to_double(*number), DType::kF32);
    }
    const auto is_same = [&](const Slot& slot) {
      return slot.kind == kind && slot.input.read.terms == input.read.terms;
    };
    const auto number = std::ranges::find_if(slots_, is_same) - slots_.begin();
    if (number == std::ssize(slots_)) slots_.push_back({kind, input});
    return program.input(static_cast<int>(number), DType::kF32);
  }

  // Also lists the slots, in the order of the cell's inputs.
  Program write_cell() {
    slots_.assign(cell_.initial_states.size(), {Kind::kState});
    Program read = cell_.program;
    Program program;
    std::vector<int> arguments;
    for (const FoundCell::Input& input : cell_.inputs) {
      arguments.push_back(add_input(program, input));
      if (input.read.operand) read.add_output(*input.read.operand);
    }
    std::vector<int> outputs = program.inline_call(read, arguments);
    outputs.erase(std::unique(outputs.begin() + std::ssize(cell_.initial_states), outputs.end()), outputs.end());
    for (const int output : outputs) program.add_output(output);
    program = with_lerps(program.pruned());
    const std::vector<int> order = put_in_order(program, kinds());

    for (const auto& [known, known_kinds] : known_cells()) {
      Program ordered = known;
      const std::vector<int> known_order = put_in_order(ordered, known_kinds);
      const auto own_kind = [&](int slot) { return slots_[slot].kind; };
      if (!(ordered == program) ||
          !std::ranges::equal(order, known_order, {}, own_kind, [&, &all = known_kinds](int i) { return all[i]; }))
        continue;
      std::vector<Slot> slots(known_kinds.size(), {Kind::kState});
      for (std::size_t i = 0; i < order.size(); ++i) slots[known_order[i]] = slots_[order[i]];
      slots_ = std::move(slots);
      return known;
    }
    return with_inputs_by_kind(program, order);
  }

  Program with_inputs_by_kind(const Program& program, const std::vector<int>& order) {
    std::vector<int> places(cell_.initial_states.size());
    std::iota(places.begin(), places.end(), 0);
    std::ranges::copy_if(order, std::back_inserter(places),
                         [&](int slot) { return slots_[slot].kind != Kind::kState; });
    std::ranges::stable_sort(places, {}, [&](int slot) { return slots_[slot].kind; });
    Program cell;
    std::vector<int> arguments;
    for (const int slot : order) {
      arguments.push_back(cell.input(static_cast<int>(std::ranges::find(places, slot) - places.begin()), DType::kF32));
    }
    for (const int output : cell.inline_call(program, arguments)) cell.add_output(output);
    slots_ = in_order<Slot>(slots_, places, 0);
    return cell.pruned();
  }

  // [rows, columns], after the axis of steps if it has one.
  Value as_matrix(Value value, bool varies) {
    const Dims shape = b_.shape(value);
    Dims matrix{product(std::span(shape).subspan(varies ? 1 : 0, shape.size() - (varies ? 2 : 1))), shape.back()};
    if (varies) matrix.insert(matrix.begin(), cell_.steps);
    return b_.reshape(value, matrix);
  }

  Value over_steps(Value value, bool varies) {
    return b_.broadcast_to(as_matrix(value, varies), {cell_.steps, cell_.batch, b_.shape(value).back()});
  }

  Value block_of(const Columns& term, const Dim& depth) {
    return b_.slice(b_.slice(term.weights.value(), 0, term.first_row, depth), 1, term.column, units_);
  }

  Value add_up(const std::vector<Value>& terms, const Dims& shape, DType dtype = DType::kF32) {
    if (terms.empty()) return b_.splat(0.0, dtype, shape);
    return b_.map(terms, [&](auto in) {
      const auto add = [&](Expr total, Expr term) { return total + term.cast(dtype); };
      return std::accumulate(in.begin() + 1, in.end(), in[0].cast(dtype), add);
    });
  }

  Value bias_of(const FoundCell::Input& input) {
    std::vector<Value> rows;
    for (std::size_t i = 0; i < input.varies.size(); ++i) {
      if (!is_bias(input, i)) continue;
      const Columns& term = input.read.terms[i];
      const Value row = find_row(term.value).value();
      const Value whole = b_.broadcast_to(b_.reshape(row, {product(b_.shape(row))}), {b_.shape(term.value).back()});
      rows.push_back(b_.slice(whole, 0, term.column, units_));
    }
    return add_up(rows, {units_});
  }

  // `part` of each input, along a new last axis.
  Value interleave(std::span<const Slot> slots, const std::function<Value(const FoundCell::Input&)>& part) {
    std::vector<Value> parts;
    for (const Slot& slot : slots) {
      const Value value = part(slot.input);
      parts.push_back(b_.unsqueeze(value, b_.rank(value)));
    }
    return b_.concat(parts, b_.rank(parts[0]) - 1);
  }

  Value multiply(std::span<const Slot> slots, Value x, bool varies) {
    const Dim depth = b_.shape(x).back();
    const Value weights = interleave(slots, [&](const FoundCell::Input& input) {
      std::vector<Value> blocks;
      for (const Columns& term : input.read.terms) {
        if (term.weights && term.value == x) blocks.push_back(block_of(term, depth));
      }
      return add_up(blocks, {depth, units_}, b_.dtype(x));
    });
    return b_.matmul(over_steps(x, varies), b_.reshape(weights, {depth, units_ * std::ssize(slots)}), DType::kF32);
  }

  // [steps, batch, units, slots], with one product for each tensor that is multiplied.
  Value sum_terms(std::span<const Slot> slots) {
    const Dim columns = units_ * std::ssize(slots);
    std::vector<Value> terms;
    std::set<Value> multiplied;
    bool has_biases = false;
    bool has_others = false;
    for (const auto& [kind, input] : slots) {
      for (std::size_t i = 0; const Columns& term : input.read.terms) {
        if (term.weights && multiplied.insert(term.value).second)
          terms.push_back(multiply(slots, term.value, input.varies[i]));
        (is_bias(input, i++) ? has_biases : has_others) |= !term.weights;
      }
    }
    const auto others_of = [&](const FoundCell::Input& input) {
      std::vector<Value> parts;
      for (std::size_t i = 0; i < input.varies.size(); ++i) {
        const Columns& term = input.read.terms[i];
        if (!term.weights && !is_bias(input, i))
          parts.push_back(b_.slice(over_steps(term.value, input.varies[i]), 2, term.column, units_));
      }
      return add_up(parts, {cell_.steps, cell_.batch, units_});
    };
    if (has_others) terms.push_back(b_.reshape(interleave(slots, others_of), {cell_.steps, cell_.batch, columns}));
    if (has_biases)
      terms.push_back(b_.reshape(interleave(slots, [&](const auto& input) { return bias_of(input); }), {columns}));
    return b_.reshape(add_up(terms, {}), {cell_.steps, cell_.batch, units_, std::ssize(slots)});
  }

  Value step_inputs() {
    require(count(Kind::kStepInput) > 0, "the cell has no input");
    const auto has_product = [](const Slot& slot) {
      return std::ranges::any_of(slot.input.read.terms, [](const Columns& term) { return term.weights.has_value(); });
    };
    // A mask should not widen the product.
    std::vector<Value> parts;
    for (std::span<const Slot> rest = std::span(slots_).first(count(Kind::kStepInput)); !rest.empty();) {
      const auto end = std::ranges::find(rest, !has_product(rest[0]), has_product);
      parts.push_back(sum_terms({rest.begin(), end}));
      rest = {end, rest.end()};
    }
    return b_.unsqueeze(b_.concat(parts, 3), 2);
  }

  Value weights() {
    std::vector<Value> gates;
    for (const Slot& slot : slots_) {
      if (slot.kind >= Kind::kSum) gates.push_back(b_.transpose(block_of(slot.input.read.terms[0], units_), {1, 0}));
    }
    require(!gates.empty(), "the cell has no product");
    return b_.reshape(b_.concat(gates, 0), {1, std::ssize(gates), units_, units_});
  }

  Value parameters() {
    std::vector<Value> rows;
    for (const Slot& slot : slots_) {
      if (slot.kind == Kind::kParameter) rows.push_back(bias_of(slot.input));
    }
    if (rows.empty()) return b_.add(ops::Constant{"", Tensor::allocate(DType::kF32, {1, 0, cell_.units})});
    return b_.reshape(b_.concat(rows, 0), {1, std::ssize(rows), units_});
  }

  Builder& b_;
  const FoundCell& cell_;
  const Dim units_ = cell_.units;
  const std::vector<std::string> sources_ = b_.sources();
  std::vector<Slot> slots_;
};

}  // namespace

std::optional<std::vector<Value>> add_found_cell(Builder& b, const FoundCell& cell) {
  const Requirements before = b.graph().requirements;
  try {
    return Assembler(b, cell).assemble();
  } catch (const Error&) {  // The op's type rule is what knows its limits.
    b.graph().requirements = before;
    return std::nullopt;
  }
}

}  // namespace fusible
