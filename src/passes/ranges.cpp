#include "passes/ranges.h"

#include <cmath>

#include "ops/ops.h"
#include "passes/node_kinds.h"

namespace fusible {
namespace {

// Keeps the recursion shallow. Bounds that come from further away are too loose to use.
constexpr int kFurthestLook = 64;

Interval hull(Interval a, Interval b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }
Interval negate(Interval a) { return {-a.high, -a.low}; }
Interval add(Interval a, Interval b) { return {a.low + b.low, a.high + b.high}; }

Interval multiply(Interval a, Interval b) {
  const auto times = [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; };
  const auto [low, high] =
      std::minmax({times(a.low, b.low), times(a.low, b.high), times(a.high, b.low), times(a.high, b.high)});
  return {low, high};
}

Interval increasing(Interval a, double (*function)(double)) { return {function(a.low), function(a.high)}; }

Interval bound_float(Opcode opcode, std::span<const Interval> x) {
  switch (opcode) {
    case Opcode::kAdd:
      return add(x[0], x[1]);
    case Opcode::kSubtract:
      return add(x[0], negate(x[1]));
    case Opcode::kMultiply:
      return multiply(x[0], x[1]);
    case Opcode::kDivide:
      return x[1].low > 0 || x[1].high < 0 ? multiply(x[0], {1 / x[1].high, 1 / x[1].low}) : Interval{};
    case Opcode::kMin:
      return {std::min(x[0].low, x[1].low), std::min(x[0].high, x[1].high)};
    case Opcode::kMax:
      return {std::max(x[0].low, x[1].low), std::max(x[0].high, x[1].high)};
    case Opcode::kNegate:
      return negate(x[0]);
    case Opcode::kAbs:
      return {0, x[0].magnitude()};
    case Opcode::kCast:
      return x[0];
    case Opcode::kSin:
    case Opcode::kCos:
    case Opcode::kErf:
      return {-1, 1};
    case Opcode::kTanh:
      return increasing(x[0], std::tanh);
    case Opcode::kExp:
      return increasing(x[0], std::exp);
    case Opcode::kSigmoid:
      return increasing(x[0], [](double v) { return 1 / (1 + std::exp(-v)); });
    case Opcode::kLerp:
      return x[2].low >= 0 && x[2].high <= 1 ? hull(x[0], x[1]) : Interval{};
    case Opcode::kSelect:
      return hull(x[1], x[2]);
    default:
      return {};
  }
}

Interval bound_instruction(const Instruction& instruction, std::span<const Interval> operands) {
  if (instruction.dtype == DType::kBool) return {0, 1};
  if (!is_float(instruction.dtype)) return {};  // Integers wrap.
  const double literal = to_double(instruction.literal);
  const Interval bound =
      instruction.opcode == Opcode::kConstant ? Interval{literal, literal} : bound_float(instruction.opcode, operands);
  return std::isnan(bound.low) || std::isnan(bound.high) ? Interval{} : bound;
}

Interval bound_tensor(const Tensor& tensor) {
  if (!is_float(tensor.dtype)) return {};
  Interval bound{0, 0};
  for (int64_t i = 0, count = tensor.count(); i < count; ++i) {
    const double value = to_double(read_element(tensor, i));
    bound = hull(bound, {value, value});
  }
  return bound;
}

// The largest operand of any product after one step from a state 0 within `bound`.
double operand_after_step(const ops::Recurrence& recurrence, int64_t first_state, double bound) {
  std::vector<Interval> inputs(first_state + 1);
  inputs.back() = {-bound, bound};
  double largest = 0;
  for (const Program& cell : recurrence.cells) {
    const std::vector<Interval> outputs = bound_program(cell, inputs);
    largest = std::max(largest, outputs.front().magnitude());
    if (recurrence.product_gates.size() > 1) largest = std::max(largest, outputs.back().magnitude());
  }
  return largest;
}

}  // namespace

std::vector<Interval> bound_program(const Program& program, std::span<const Interval> inputs) {
  std::vector<Interval> values;
  const auto gather = [&](const std::vector<int>& numbers) {
    std::vector<Interval> bounds;
    for (const int number : numbers) bounds.push_back(values[number]);
    return bounds;
  };
  for (const Instruction& instruction : program.instructions()) {
    const bool given = instruction.opcode == Opcode::kInput && instruction.input_index() < std::ssize(inputs);
    values.push_back(given ? inputs[instruction.input_index()]
                           : bound_instruction(instruction, gather(instruction.operands)));
  }
  return gather(program.outputs());
}

std::optional<StateBound> bound_states(const ops::Recurrence& recurrence, int64_t first_state) {
  // Every power of two that float32 has is tried, so this is a proof.
  std::optional<double> steady;
  for (int exponent = std::numeric_limits<float>::max_exponent; exponent >= 0; --exponent) {
    const double bound = std::ldexp(1.0, exponent);
    if (operand_after_step(recurrence, first_state, bound) > bound) break;
    steady = bound;
  }
  if (!steady || *steady > kLargestUsefulBound) return std::nullopt;
  return StateBound{*steady, operand_after_step(recurrence, first_state, Interval{}.high) > *steady};
}

Interval Ranges::of(Value value) {
  if (const auto found = known_.find(value); found != known_.end()) return found->second;
  if (depth_ == kFurthestLook) return {};
  ++depth_;
  const Interval bound = compute(value);
  --depth_;
  return known_[value] = bound;
}

Interval Ranges::compute(Value value) {
  const Node& node = graph_.producer(value);
  if (const auto* constant = node.op.as<ops::Constant>()) return bound_tensor(constant->value);
  if (is_view(node.op) || node.op.as<ops::Gather>() != nullptr) return of(node.inputs[0]);
  if (node.op.as<ops::Recurrence>() != nullptr) return of_recurrence(node, value.index);
  const auto* map = node.op.as<ops::Map>();
  if (map == nullptr && node.op.as<ops::Concat>() == nullptr) return {};
  std::vector<Interval> inputs;
  for (const Value input : node.inputs) inputs.push_back(of(input));
  if (map != nullptr) return bound_program(map->program, inputs)[value.index];
  return std::accumulate(inputs.begin(), inputs.end(), inputs.front(), hull);
}

Interval Ranges::of_recurrence(const Node& node, int result) {
  using ops::Recurrence;
  if (result > 1) return {};  // Only the outputs and the final state 0 are known.
  const Dim first_state = graph_.type(node.inputs[Recurrence::kStepInputs]).shape.back() +
                          graph_.type(node.inputs[Recurrence::kParameters]).shape[1];
  const auto states = bound_states(*node.op.as<Recurrence>(), first_state.value());
  if (!states) return {};
  const bool sees_initial = states->initial_state_lingers;
  const double initial = sees_initial ? of(node.inputs[Recurrence::kFirstState]).magnitude() : 0;
  const double bound = std::max(states->steady, std::exp2(std::ceil(std::log2(initial))));
  return {-bound, bound};
}

}  // namespace fusible
