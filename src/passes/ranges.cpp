#include "passes/ranges.h"

#include <cmath>
#include <cstring>

#include "ops/ops.h"
#include "passes/idioms.h"
#include "passes/node_kinds.h"
#include "passes/simplify.h"
#include "passes/view_chain.h"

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

// A generous clip says nothing of how large the values are, and a scale taken from it would lose small ones.
Interval minimum(Interval a, Interval b) {
  constexpr double kLargestTellingClip = 8;
  const auto [least, most] = std::minmax(a.high, b.high);
  return {std::min(a.low, b.low), std::isinf(most) && least > kLargestTellingClip ? most : least};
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
      return minimum(x[0], x[1]);
    case Opcode::kMax:
      return negate(minimum(negate(x[0]), negate(x[1])));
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
  if (!is_float(instruction.dtype) || is_code(instruction.dtype)) return {};  // Integers wrap, and codes round far.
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

// The largest L2 norm along an axis of a matrix. Lines with a NaN only give NaN, and do not count.
double measure_lines(const Tensor& matrix, int64_t axis) {
  std::vector<double> squares(matrix.shape[1 - axis]);
  for (int64_t row = 0, i = 0; row < matrix.shape[0]; ++row) {
    for (int64_t column = 0; column < matrix.shape[1]; ++column, ++i) {
      float single = 0;
      if (matrix.dtype == DType::kF32) std::memcpy(&single, matrix.as<char>() + i * sizeof(float), sizeof(float));
      const double value = matrix.dtype == DType::kF32 ? single : to_double(read_element(matrix, i));
      squares[axis == 0 ? column : row] += value * value;
    }
  }
  return std::sqrt(
      std::accumulate(squares.begin(), squares.end(), 0.0, [](double a, double b) { return std::max(a, b); }));
}

double bound_row_length(const Instruction& instruction, std::span<const Extent> x, double columns) {
  const auto any_length = [&](const Extent& operand) {
    return std::min(operand.row_length, std::sqrt(columns) * operand.values.magnitude());
  };
  if (std::ranges::all_of(x, [](const Extent& operand) { return std::isinf(operand.row_length); }))
    return Interval{}.high;
  switch (instruction.opcode) {
    case Opcode::kCast:
      return is_float(instruction.dtype) && !is_code(instruction.dtype) ? x[0].row_length : Interval{}.high;
    case Opcode::kAdd:
    case Opcode::kSubtract:
      return any_length(x[0]) + any_length(x[1]);
    case Opcode::kMultiply:
      return std::fmin(x[0].row_length * x[1].values.magnitude(), x[1].row_length * x[0].values.magnitude());
    default:
      return Interval{}.high;
  }
}

Extent measure_instruction(Term term, std::span<const Extent> operands, double columns) {
  if (match_softmax(term)) return {{0, 1}};
  for (int side = 0; term.is(Opcode::kMultiply) && side < 2; ++side) {
    if (const auto count = match_norm_factor(term[side], term[1 - side]))
      return {{-std::sqrt(*count), std::sqrt(*count)}, std::sqrt(*count)};
  }
  std::vector<Interval> values;
  for (const Extent& operand : operands) values.push_back(operand.values);
  return {bound_instruction(term.get(), values),
          std::fmin(bound_row_length(term.get(), operands, columns), Interval{}.high)};
}

std::vector<Extent> measure_program(const Program& program, std::span<const Extent> inputs, double columns) {
  std::vector<Extent> values;
  const auto gather = [&](const std::vector<int>& numbers) {
    std::vector<Extent> extents;
    for (const int number : numbers) extents.push_back(values[number]);
    return extents;
  };
  for (int number = 0; const Instruction& instruction : program.instructions()) {
    const bool given = instruction.opcode == Opcode::kInput && instruction.input_index() < std::ssize(inputs);
    values.push_back(given ? inputs[instruction.input_index()]
                           : measure_instruction({program, number}, gather(instruction.operands), columns));
    ++number;
  }
  return gather(program.outputs());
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
  std::vector<Extent> extents;
  for (const Interval& input : inputs) extents.push_back({input});
  std::vector<Interval> bounds;
  for (const Extent& output : measure_program(program, extents, Interval{}.high)) bounds.push_back(output.values);
  return bounds;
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

Extent Ranges::extent_of(Value value) {
  if (const auto found = known_.find(value); found != known_.end()) return found->second;
  if (depth_ == kFurthestLook) return {};
  ++depth_;
  const Extent extent = compute(value);
  --depth_;
  return known_[value] = extent;
}

Extent Ranges::compute(Value value) {
  const Node& node = graph_.producer(value);
  if (const auto* constant = node.op.as<ops::Constant>()) return {bound_tensor(constant->value)};
  if (node.op.as<ops::Slice>() != nullptr || (is_view(node.op) && keeps_rows(node.op, graph_.type(node.inputs[0])))) {
    return extent_of(node.inputs[0]);
  }
  if (is_view(node.op) || node.op.as<ops::Gather>() != nullptr) return {of(node.inputs[0])};
  if (node.op.as<ops::Recurrence>() != nullptr) return {of_recurrence(node, value.index)};
  // An average of the values, or zero.
  if (node.op.as<ops::Attention>() != nullptr) return {hull(of(node.inputs[ops::Attention::kValues]), {0, 0})};
  if (node.op.as<ops::MatMul>() != nullptr) {
    // By the Cauchy-Schwarz inequality.
    const double length = extent_of(node.inputs[0]).row_length;
    if (std::isinf(length) || graph_.type(node.inputs[1]).rank() != 2) return {};
    const double bound = length * longest_line(node.inputs[1], 0);
    return std::isnan(bound) ? Extent{} : Extent{{-bound, bound}};
  }
  const Program* program = program_of(node.op);
  if (program == nullptr && node.op.as<ops::Concat>() == nullptr && node.op.as<ops::Pad>() == nullptr) return {};
  std::vector<Extent> inputs;
  for (const Value input : node.inputs) inputs.push_back(extent_of(input));
  if (program != nullptr) {
    const auto columns = static_columns(graph_.type(node.inputs[0]).shape);
    return measure_program(*program, inputs, columns ? static_cast<double>(*columns) : Interval{}.high)[value.index];
  }
  Interval all = inputs[0].values;
  for (const Extent& input : inputs) all = hull(all, input.values);
  return {all};
}

double Ranges::longest_line(Value matrix, int64_t axis, int depth) {
  if (depth == kFurthestLook) return Interval{}.high;
  const Node& node = graph_.producer(matrix);
  if (const auto* constant = node.op.as<ops::Constant>()) return measure_lines(constant->value, axis);
  if (const auto* transpose = node.op.as<ops::Transpose>())
    return longest_line(node.inputs[0], transpose->perm[axis], depth + 1);
  if (node.op.as<ops::Slice>() != nullptr) return longest_line(node.inputs[0], axis, depth + 1);
  if (const auto* concat = node.op.as<ops::Concat>(); concat != nullptr && concat->axis != axis) {
    double longest = 0;
    for (const Value part : node.inputs) longest = std::max(longest, longest_line(part, axis, depth + 1));
    return longest;
  }
  const Dim& size = graph_.type(matrix).shape[axis];
  return size.is_constant() ? std::sqrt(size.value()) * of(matrix).magnitude() : Interval{}.high;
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
