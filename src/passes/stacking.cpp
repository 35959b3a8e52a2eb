#include "passes/stacking.h"

#include <algorithm>

#include "ops/ops.h"
#include "passes/node_kinds.h"

namespace fusible {
namespace {

Dims with_steps(Dims shape, const Dim& steps) {
  shape.insert(shape.begin(), steps);
  return shape;
}

std::string text_of(const Op& op) {
  TextWriter writer;
  writer.text = op.name();
  op.write_attributes(writer);
  return writer.text;
}

class Stacker {
 public:
  explicit Stacker(Builder& builder) : b_(builder) {}

  std::optional<Value> stack(std::span<const Value> values) {
    const Dim steps = std::ssize(values);
    if (are_one(values)) return repeat_over_steps(b_, values[0], steps);
    const Node node = producer(values[0]);
    const auto is_unlike = [&](Value value) { return !are_alike(values[0], value); };
    if (++visits_ > kMostVisits || std::ranges::any_of(values, is_unlike)) return std::nullopt;
    std::vector<Value> inputs;
    std::vector<bool> varies;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      std::vector<Value> column;
      for (const Value value : values) column.push_back(producer(value).inputs[i]);
      varies.push_back(!are_one(column));
      const auto input = varies.back() ? stack(column) : column[0];
      if (!input) return std::nullopt;
      inputs.push_back(*input);
    }
    const auto* slice = node.op.as<ops::Slice>();
    if (slice != nullptr && !varies[0]) return join_slices(values, *slice, inputs[0]);
    const auto is_elsewhere = [&](Value value) { return start_of(value) != slice->start; };
    if (slice != nullptr && std::ranges::any_of(values, is_elsewhere)) return std::nullopt;
    return stack_node(b_, node, inputs, varies, steps);
  }

  // Slices may differ in their starts.
  bool are_alike(Value a, Value b) const {
    const auto* first = producer(a).op.as<ops::Slice>();
    const auto* second = producer(b).op.as<ops::Slice>();
    if (first == nullptr || second == nullptr) return are_made_alike(b_.graph(), a, b);
    return first->axis == second->axis && first->step == second->step && b_.type(a) == b_.type(b);
  }

 private:
  // A step's own work is short. This also ends a walk back through steps that depend on each other.
  static constexpr int kMostVisits = 64;

  static bool are_one(std::span<const Value> values) {
    return std::ranges::count(values, values[0]) == std::ssize(values);
  }
  const Node& producer(Value value) const { return b_.graph().producer(value); }
  Dim start_of(Value slice) const { return producer(slice).op.as<ops::Slice>()->start; }

  // Slices that follow each other, forwards or backwards.
  std::optional<Value> join_slices(std::span<const Value> values, const ops::Slice& slice, Value whole) {
    const Dim distance = start_of(values[1]) - slice.start;
    const bool is_reversed = distance == 0 - slice.size;
    const auto is_uneven = [&](Value a, Value b) { return start_of(b) - start_of(a) != distance; };
    if (slice.step != 1 || (distance != slice.size && !is_reversed) ||
        std::ranges::adjacent_find(values, is_uneven) != values.end()) {
      return std::nullopt;
    }
    Dims shape = b_.shape(values[0]);
    shape.insert(shape.begin() + slice.axis, std::ssize(values));
    const Value all = b_.slice(whole, slice.axis, is_reversed ? start_of(values.back()) : slice.start,
                               slice.size * std::ssize(values));
    const Value stacked = b_.move_axis(b_.reshape(all, shape), slice.axis, 0);
    return is_reversed ? b_.reverse(stacked, 0) : stacked;
  }

  Builder& b_;
  int visits_ = 0;
};

// Runs of values that are alike, each stacked as a whole where that can be done.
std::vector<Value> stack_runs(Builder& b, std::span<const Value> values) {
  if (const auto whole = Stacker(b).stack(values)) return {*whole};
  std::vector<Value> parts;
  while (!values.empty()) {
    const auto end = std::find_if(values.begin() + 1, values.end(),
                                  [&](Value value) { return !Stacker(b).are_alike(values[0], value); });
    const std::span<const Value> run(values.begin(), end);
    values = {end, values.end()};
    if (const auto stacked = Stacker(b).stack(run)) {
      parts.push_back(*stacked);
      continue;
    }
    // An exporter may have folded the first step, which starts from constants.
    const auto rest = Stacker(b).stack(run.subspan(1));
    for (const Value value : rest ? run.first(1) : run) parts.push_back(b.unsqueeze(value, 0));
    if (rest) parts.push_back(*rest);
  }
  return parts;
}

}  // namespace

bool are_made_alike(const Graph& graph, Value a, Value b) {
  const Node& first = graph.producer(a);
  const Node& second = graph.producer(b);
  return first.types.size() == 1 && first.types == second.types && !first.inputs.empty() && first.regions.empty() &&
         first.inputs.size() == second.inputs.size() && text_of(first.op) == text_of(second.op);
}

Value repeat_over_steps(Builder& b, Value value, const Dim& steps) {
  return b.broadcast_to(b.unsqueeze(value, 0), with_steps(b.shape(value), steps));
}

std::optional<Value> stack_node(Builder& b, const Node& node, std::vector<Value> inputs,
                                const std::vector<bool>& varies, const Dim& steps) {
  const Op& op = node.op;
  if (node.types.size() != 1 || node.types[0].rank() >= kMaxRank) return std::nullopt;
  b.set_sources(node.sources);
  if (const auto* gather = op.as<ops::Gather>()) {
    if (varies[0]) return varies[1] ? std::nullopt : std::optional(b.gather(inputs[0], inputs[1], gather->axis + 1));
    return b.move_axis(b.gather(inputs[0], inputs[1], gather->axis), gather->axis, 0);
  }
  if (op.as<ops::MatMul>() != nullptr && !varies[1] && b.rank(inputs[1]) == 2) return b.add(op, inputs);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!varies[i]) inputs[i] = repeat_over_steps(b, inputs[i], steps);
  }
  if (program_of(op) != nullptr) return b.add(op, inputs);
  if (op.as<ops::Reshape>() != nullptr) return b.reshape(inputs[0], with_steps(node.types[0].shape, steps));
  if (op.as<ops::Expand>() != nullptr) return b.broadcast_to(inputs[0], with_steps(node.types[0].shape, steps));
  if (const auto* concat = op.as<ops::Concat>()) return b.concat(inputs, concat->axis + 1);
  if (const auto* slice = op.as<ops::Slice>())
    return b.slice(inputs[0], slice->axis + 1, slice->start, slice->size, slice->step);
  const auto* transpose = op.as<ops::Transpose>();
  if (transpose == nullptr) return std::nullopt;
  Shape order{0};
  for (const int64_t axis : transpose->perm) order.push_back(axis + 1);
  return b.transpose(inputs[0], order);
}

Value stack_values(Builder& b, std::span<const Value> values) { return b.concat(stack_runs(b, values), 0); }

std::optional<Value> stack_alike(Builder& b, std::span<const Value> values) {
  const std::vector<Value> parts = stack_runs(b, values);
  return 2 * parts.size() < values.size() ? std::optional(b.concat(parts, 0)) : std::nullopt;
}

}  // namespace fusible
