#include "ops/control_flow.h"

#include <algorithm>
#include <limits>
#include <ranges>
#include <utility>

#include "ops/ops.h"
#include "ops/subgraph.h"

namespace fusible {
namespace {

// Adds the body as a region of `node`, which then also reads what the body captures.
void attach(const Builder& b, const Body& body, Node& node) {
  Subgraph part = cut_out(b.graph(), body.first_node, body.inputs, body.outputs, body.requirements);
  node.inputs.insert(node.inputs.end(), part.captured.begin() + std::ssize(body.inputs), part.captured.end());
  node.regions.push_back(std::move(part.graph));
}

// base + offset, for an integer with one element.
struct Shifted {
  Value base;
  Dim offset;
};

Shifted find_base(const Builder& b, Value value) {
  const Node& node = b.graph().producer(value);
  if (node.op.as<ops::Reshape>() != nullptr) return find_base(b, node.inputs[0]);
  const auto* map = node.op.as<ops::Map>();
  if (map == nullptr || map->program.instructions().size() != node.inputs.size() + 1) return {value, 0};
  const Instruction& last = map->program.instructions().back();
  const auto counts = [](DType dtype) { return dtype == DType::kI32 || dtype == DType::kI64; };
  if (last.opcode == Opcode::kCast && counts(last.dtype) && counts(b.dtype(node.inputs[0])))
    return find_base(b, node.inputs[0]);
  for (std::size_t side = 0; last.opcode == Opcode::kAdd && node.inputs.size() == 2 && side < 2; ++side) {
    if (const auto known = b.known_integers(node.inputs[side]); known && known->size() == 1) {
      const Shifted other = find_base(b, node.inputs[1 - side]);
      return {other.base, other.offset + known->front()};
    }
  }
  return {value, 0};
}

Value without_reshapes(const Builder& b, Value value) {
  while (b.graph().producer(value).op.as<ops::Reshape>() != nullptr) value = b.graph().producer(value).inputs[0];
  return value;
}

class LoopWriter {
 public:
  LoopWriter(Builder& builder, LoopSpec loop) : b_(builder), loop_(std::move(loop)), is_counter_(loop_.initial.size()) {
    for (const Value value : loop_.initial) types_.push_back(b_.type(value));
    if (loop_.count && loop_.count->is_constant() && loop_.count->value() >= std::numeric_limits<int>::max() - 1)
      loop_.count.reset();
    if (loop_.count) loop_.count = max(*loop_.count, 0);
  }

  std::vector<Value> write() {
    do {
      body_ = write_body(b_, [&](Body& body) { write_step(body); });
    } while (loosen_types() || find_counters());
    drop_counting_condition();
    for (auto i = std::ssize(types_) - 1; i >= 0; --i) take_out_collector(i);
    require(loop_.count || loop_.condition, "has neither a trip count nor a condition, so it would never end");

    ops::Loop op{loop_.count.value_or(ops::Measure::kLargest), 0, loop_.condition.has_value()};
    std::vector<Value> initial = loop_.initial;
    if (loop_.condition) {
      initial.insert(initial.begin(), b_.reshape(*loop_.condition, {}));
      body_.inputs.insert(body_.inputs.begin() + 1, b_.add(ops::Input{{DType::kBool}}));
      body_.outputs.insert(body_.outputs.begin(), goes_on_);
    }
    op.carried = std::ssize(initial);
    for (const Value output : body_.outputs) op.results.push_back(result_type(op, output));
    Node node{op, initial, b_.sources()};
    attach(b_, body_, node);
    std::vector<Value> results = add_with_results(b_.graph(), std::move(node));
    if (loop_.condition) results.erase(results.begin());
    for (const Collector& collector : collectors_ | std::views::reverse) {
      const auto pieces = results.end() - collector.pieces;
      const Value whole = collector.finish({pieces, results.end()});
      results.erase(pieces, results.end());
      results.insert(results.begin() + collector.place, whole);
    }
    return results;
  }

 private:
  // A carried value that steps only write to. It is put together after the loop, from pieces of each step.
  struct Collector {
    int64_t place, pieces;
    std::function<Value(std::span<const Value> joined_pieces)> finish;
  };

  Value step() const { return body_.inputs[0]; }

  void write_step(Body& body) {
    body.inputs = {b_.add(ops::Input{{DType::kI64}})};
    for (const TensorType& type : types_) body.inputs.push_back(b_.add(ops::Input{type}));
    std::vector<Value> carried(body.inputs.begin() + 1, body.inputs.end());
    for (std::size_t i = 0; i < carried.size(); ++i) {
      if (is_counter_[i])
        carried[i] =
            b_.map({b_.cast(body.inputs[0], types_[i].dtype), loop_.initial[i]}, [](auto in) { return in[0] + in[1]; });
    }
    const LoopStep written = loop_.body(body.inputs[0], carried);
    require(written.carried.size() == carried.size(), "the body gives {} carried values, but takes {}",
            written.carried.size(), carried.size());
    if (loop_.condition) goes_on_ = b_.reshape(written.goes_on.value(), {});
    body.outputs = written.carried;
    body.outputs.insert(body.outputs.end(), written.pieces.begin(), written.pieces.end());
  }

  // A size that a step changes gets a symbol of its own.
  bool loosen_types() {
    bool changed = false;
    for (std::size_t i = 0; i < types_.size(); ++i) {
      const TensorType& next = b_.type(body_.outputs[i]);
      require(next.dtype == types_[i].dtype && next.rank() == types_[i].rank(),
              "a step turns carried value {} from {} into {}", i, types_[i].to_string(), next.to_string());
      for (int axis = 0; axis < next.rank(); ++axis) {
        Dim& size = types_[i].shape[axis];
        if (next.shape[axis] == size || !is_outer(size) || is_required(next.shape[axis], size)) continue;
        size = b_.new_symbol();
        changed = true;
      }
    }
    return changed;
  }

  // As when a state is added to a tensor whose batch size has another name. The state must then have the full size.
  bool is_required(const Dim& next, const Dim& size) {
    if (size.is_constant() || !is_outer(next) || broadcast(next, size) != next) return false;
    body_.requirements.add({next, size, false, "the size of a carried value after a step"}, b_.sources());
    return true;
  }

  bool find_counters() {
    bool found = false;
    for (std::size_t i = 0; i < types_.size(); ++i) {
      const auto [base, offset] = find_base(b_, body_.outputs[i]);
      if (base == body_.inputs[i + 1] && offset == 1 && b_.known_integers(loop_.initial[i]))
        found = is_counter_[i] = true;
    }
    return found;
  }

  // The limits that the next step's number must be below for the condition to hold, if it asks nothing else.
  bool find_limits(Value condition, Dims& limits) const {
    if (b_.known_integers(condition) == Dims{1}) return true;
    const Node& node = b_.graph().producer(find_base(b_, condition).base);
    const auto* map = node.op.as<ops::Map>();
    if (map == nullptr || node.inputs.size() != 2 || map->program.instructions().size() != 3) return false;
    const Instruction& test = map->program.instructions().back();
    const auto operand = [&](int i) {
      return node.inputs[map->program.instructions()[test.operands[i]].input_index()];
    };
    if (test.opcode == Opcode::kAnd) return find_limits(operand(0), limits) && find_limits(operand(1), limits);
    if (test.opcode != Opcode::kLess) return false;
    const auto [base, offset] = find_base(b_, operand(0));
    const auto limit = b_.known_integers(operand(1));
    if (base != step() || !limit || !is_outer(limit->front() - offset)) return false;
    limits.push_back(limit->front() - offset + 1);
    return true;
  }

  // A condition that only counts the steps becomes their number, which saves asking the device after each.
  void drop_counting_condition() {
    Dims limits;
    const auto starts = loop_.condition ? b_.known_integers(*loop_.condition) : std::nullopt;
    if (!starts || starts->size() != 1 || !find_limits(goes_on_, limits)) return;
    loop_.condition.reset();
    if (!loop_.count && limits.empty()) return;
    Dim exact = loop_.count.value_or(max(limits.empty() ? 0 : limits[0], 1));
    Dim simple = loop_.count.value_or(max(limits.empty() ? 0 : limits[0], 0));
    for (const Dim& limit : limits) {
      exact = min(exact, max(limit, 1));
      simple = min(simple, max(limit, 0));
    }
    exact = exact * starts->front();
    // Exporters test the same limits before the first step, and then the simple formula holds.
    const bool is_simple = std::ranges::all_of(Shape{0, 1, 2, 7}, [&](int64_t size) {
      const Sizes sizes(b_.graph().symbols.size(), size);
      return exact.evaluate(sizes) == simple.evaluate(sizes);
    });
    if (is_simple) b_.require_size(exact, simple, "the number of steps");
    loop_.count = is_simple ? simple : exact;
  }

  // Whether the rest of the body, or these values, need a carried value or a size that only it has.
  bool is_read(int64_t carried, std::vector<Value> values) const {
    for (int64_t i = 0; i < std::ssize(body_.outputs); ++i) {
      if (i != carried) values.push_back(body_.outputs[i]);
    }
    if (loop_.condition) values.push_back(goes_on_);
    const Value input = body_.inputs[carried + 1];
    const std::vector<bool> needed = find_needed(b_.graph(), values, body_.requirements, body_.first_node);
    Symbols used = symbols_of(body_.requirements);
    for (int node = body_.first_node; node < std::ssize(needed); ++node) {
      if (needed[node]) used.merge(symbols_of(b_.graph().nodes()[node]));
    }
    return needed[input.node] || std::ranges::any_of(symbols_of(b_.shape(input)), [&](int symbol) {
             return symbol >= first_symbol_ && used.contains(symbol);
           });
  }

  // Such as `all = concat(all, y)` and `all[t] = y`, which copy the whole in each step, and hide a recurrence.
  void take_out_collector(int64_t place) {
    const Value initial = loop_.initial[place];
    const Value output = body_.outputs[place];
    const Node node = b_.graph().producer(without_reshapes(b_, output));
    const auto* concat = b_.graph().producer(output).op.as<ops::Concat>();
    const Value input = body_.inputs[place + 1];
    const bool appends = concat != nullptr && node.inputs[0] == input;
    const bool scatters = node.op.as<ops::Scatter>() != nullptr && without_reshapes(b_, node.inputs[0]) == input;
    if (!appends && !scatters) return;
    std::vector<Value> pieces(node.inputs.begin() + 1, node.inputs.end());
    for (int axis = 0; axis < b_.rank(input); ++axis) {
      if (!(appends && axis == concat->axis) && !is_outer(b_.shape(input)[axis])) return;
    }
    if (!std::ranges::all_of(appends ? Dims{} : node.types[0].shape, [&](const Dim& size) { return is_outer(size); }) ||
        is_read(place, pieces)) {
      return;
    }
    if (appends) {
      const int64_t axis = concat->axis;
      pieces = {b_.move_axis(b_.concat(pieces, axis), axis, 0)};
      collectors_.push_back({place, 1, [this, initial, axis](std::span<const Value> joined) {
                               const Value rest = b_.move_axis(joined[0], 0, axis);
                               return b_.shape(initial)[axis] == 0 ? rest : b_.concat({initial, rest}, axis);
                             }});
    } else {
      collectors_.push_back({place, 2, [this, initial, node](std::span<const Value> joined) {
                               const Value rows = b_.reshape(initial, node.types[0].shape);
                               return b_.reshape(b_.add(node.op, {rows, joined[0], joined[1]}), b_.shape(initial));
                             }});
    }
    loop_.initial.erase(loop_.initial.begin() + place);
    body_.inputs.erase(body_.inputs.begin() + place + 1);
    body_.outputs.erase(body_.outputs.begin() + place);
    body_.outputs.insert(body_.outputs.end(), pieces.begin(), pieces.end());
  }

  bool is_outer(const Dim& size) const {
    const Symbols symbols = symbols_of(Dims{size});
    return symbols.empty() || *symbols.rbegin() < first_symbol_;
  }

  TensorType result_type(ops::Loop& op, Value output) {
    const bool is_piece = std::ssize(op.results) >= op.carried;
    TensorType type = b_.type(is_piece ? output : body_.inputs[op.results.size() + 1]);
    for (int axis = 0; axis < type.rank(); ++axis) {
      Dim& size = type.shape[axis];
      const bool is_joined = is_piece && axis == 0;
      const bool is_known = is_outer(size) && !(is_joined && op.has_condition);
      size = !is_known ? op.defines.emplace_back(b_.new_symbol()) : is_joined ? size * op.count : size;
    }
    return type;
  }

  Builder& b_;
  LoopSpec loop_;
  const int first_symbol_ = static_cast<int>(b_.graph().symbols.size());
  std::vector<TensorType> types_;
  // Whether a carried value is the step's number plus its initial value.
  std::vector<bool> is_counter_;
  Body body_;
  Value goes_on_;
  std::vector<Collector> collectors_;  // From the last place to the first.
};

}  // namespace

Body write_body(Builder& b, const std::function<void(Body&)>& write) {
  Body body{static_cast<int>(b.graph().nodes().size())};
  Requirements outer = std::exchange(b.graph().requirements, {});
  const std::vector<std::string> sources = b.sources();
  const auto leave = [&] {
    body.requirements = std::exchange(b.graph().requirements, std::move(outer));
    if (!sources.empty()) b.set_source(sources[0]);
  };
  try {
    write(body);
  } catch (...) {
    leave();
    throw;
  }
  leave();
  return body;
}

std::vector<Value> adopt(Builder& b, const Body& body) {
  for (const Requirement& requirement : body.requirements) b.graph().requirements.add(requirement);
  return body.outputs;
}

std::vector<Value> add_branch(Builder& b, const Dim& condition, const Body& first, const Body& second) {
  require(first.outputs.size() == second.outputs.size(), "one branch has {} outputs, and the other {}",
          first.outputs.size(), second.outputs.size());
  ops::Branch op{condition};
  for (std::size_t i = 0; i < first.outputs.size(); ++i) {
    Dims& shape = op.results.emplace_back(b.type(first.outputs[i])).shape;
    Dims other = b.shape(second.outputs[i]);
    if (other.size() > shape.size()) std::swap(shape, other);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape.size() != other.size() || shape[axis] != other[axis])
        shape[axis] = op.defines.emplace_back(b.new_symbol());
    }
  }
  Node node{op, {}, b.sources()};
  attach(b, first, node);
  attach(b, second, node);
  return add_with_results(b.graph(), std::move(node));
}

std::vector<Value> add_loop(Builder& b, LoopSpec loop) { return LoopWriter(b, std::move(loop)).write(); }

}  // namespace fusible
