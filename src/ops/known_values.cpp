#include "ops/known_values.h"

#include <algorithm>
#include <cmath>

#include "ops/ops.h"
#include "ops/reference.h"

namespace fusible {
namespace {

// Far more than the shapes, paddings and axes of any op need, and few enough to cost nothing.
constexpr int64_t kMostElements = 256;

bool is_small(const TensorType& type) { return is_static(type.shape) && product(type.shape).value() <= kMostElements; }

KnownElement to_element(Scalar scalar) {
  if (const auto* real = std::get_if<double>(&scalar)) return *real;
  return Fraction{std::get<int64_t>(scalar)};
}

std::optional<Scalar> to_scalar(const KnownElement& element) {
  if (const auto* real = std::get_if<double>(&element)) return *real;
  const auto& [numerator, denominator] = std::get<Fraction>(element);
  if (!numerator.is_constant()) return std::nullopt;
  if (denominator == 1) return numerator.value();
  return static_cast<double>(numerator.value()) / static_cast<double>(denominator);
}

// Only floats with few bits, such as 0.5 or 160, keep a product with a size exact.
std::optional<Fraction> to_fraction(const KnownElement& element) {
  constexpr int64_t kFinest = 256;
  constexpr double kLargest = 0x1p24;
  if (const auto* fraction = std::get_if<Fraction>(&element)) return *fraction;
  const double real = std::get<double>(element);
  for (int64_t denominator = 1; denominator <= kFinest && std::abs(real) <= kLargest; denominator *= 2) {
    const double scaled = real * static_cast<double>(denominator);
    if (scaled == std::floor(scaled)) return Fraction{static_cast<int64_t>(scaled), denominator};
  }
  return std::nullopt;
}

bool holds_sizes(DType dtype) {
  return dtype == DType::kBool || dtype == DType::kI32 || dtype == DType::kI64 || dtype == DType::kF32 ||
         dtype == DType::kF64;
}

Dim differs(const Dim& a, const Dim& b) { return is_less(a, b) + is_less(b, a); }

// Rounds towards zero, for b >= 0.
Dim truncating_div(const Dim& a, const Dim& b) {
  return b == 1 ? a : floor_div(max(a, 0), b) - floor_div(max(0 - a, 0), b);
}

std::optional<Fraction> divide(const Dim& a, const Dim& b, DType dtype) {
  if (b.is_constant() && b.value() < 0) return divide(0 - a, 0 - b, dtype);
  if (!b.never_negative() || b == 0) return std::nullopt;
  if (!is_float(dtype)) return Fraction{truncating_div(a, b)};
  if (const auto whole = divide_exactly(a, b)) return Fraction{*whole};
  return b.is_constant() ? std::optional(Fraction{a, b.value()}) : std::nullopt;
}

std::optional<Fraction> remainder(const Dim& a, const Dim& b, int64_t unit) {
  if (!b.never_negative()) return std::nullopt;
  return Fraction{(a - truncating_div(a, b) * b) * min(b, 1), unit};
}

std::optional<Fraction> apply_unary(Opcode opcode, DType result, const Fraction& operand) {
  using enum Opcode;
  const auto& [a, unit] = operand;
  if (opcode == kCast && is_float(result)) return operand;
  // clang-format off
  switch (opcode) {
    case kCast: return Fraction{result == DType::kBool ? differs(a, 0) : truncating_div(a, unit)};
    case kNegate: return Fraction{0 - a, unit};
    case kAbs: return Fraction{max(a, 0 - a), unit};
    case kFloor: return Fraction{floor_div(a, unit)};
    case kCeil: return Fraction{ceil_div(a, Dim(unit))};
    default: return std::nullopt;
  }
  // clang-format on
}

// A select's condition is the first operand, and its choices are the last two.
std::optional<Fraction> apply_exactly(const Instruction& instruction, std::span<const Fraction> operands) {
  using enum Opcode;
  const DType result = instruction.dtype;
  if (operands.size() == 1) return apply_unary(instruction.opcode, result, operands[0]);
  const Fraction& x = operands[operands.size() - 2];
  const Fraction& y = operands.back();
  const int64_t unit = checked_multiply(x.denominator, y.denominator);
  const Dim a = x.numerator * y.denominator;
  const Dim b = y.numerator * x.denominator;
  if (instruction.opcode >= kAnd && instruction.opcode <= kXor && result != DType::kBool) return std::nullopt;
  // clang-format off
  switch (instruction.opcode) {
    case kAdd: return Fraction{a + b, unit};
    case kSubtract: return Fraction{a - b, unit};
    case kMultiply: case kAnd: return Fraction{x.numerator * y.numerator, unit};
    case kDivide: return divide(a, b, result);
    case kRemainder: return remainder(a, b, unit);
    case kMin: return Fraction{min(a, b), unit};
    case kMax: case kOr: return Fraction{max(a, b), unit};
    case kEqual: return Fraction{1 - differs(a, b)};
    case kXor: return Fraction{differs(a, b)};
    case kLess: return Fraction{is_less(a, b)};
    case kLessOrEqual: return Fraction{1 - is_less(b, a)};
    case kSelect: return Fraction{operands[0].numerator * a + (1 - operands[0].numerator) * b, unit};
    default: return std::nullopt;
  }
  // clang-format on
}

std::optional<KnownElement> run_on_sizes(const Program& program, const KnownElements& inputs) {
  std::vector<Fraction> values;
  for (const Instruction& instruction : program.instructions()) {
    std::vector<Fraction> operands;
    for (const int operand : instruction.operands) operands.push_back(values[operand]);
    const auto value = instruction.opcode == Opcode::kInput ? to_fraction(inputs[instruction.input_index()])
                       : operands.empty()                   ? to_fraction(to_element(instruction.literal))
                                                            : apply_exactly(instruction, operands);
    if (!value || !holds_sizes(instruction.dtype)) return std::nullopt;
    values.push_back(*value);
  }
  return values[program.outputs()[0]];
}

std::optional<KnownElement> run(const Program& program, const KnownElements& inputs) {
  std::vector<Scalar> scalars;
  for (const KnownElement& input : inputs) {
    const auto scalar = to_scalar(input);
    if (!scalar) return run_on_sizes(program, inputs);
    scalars.push_back(*scalar);
  }
  const DType dtype = program.dtype_of(program.outputs()[0]);
  return to_element(convert(ops::evaluate_program(program, scalars)[0], DType::kF64, dtype));
}

std::optional<KnownElements> fold_map(const Program& program, std::span<const KnownElements> inputs) {
  KnownElements results;
  for (std::size_t i = 0; i < inputs[0].size(); ++i) {
    KnownElements arguments;
    for (const KnownElements& input : inputs) arguments.push_back(input[i]);
    auto result = run(program, arguments);
    if (!result) return std::nullopt;
    results.push_back(std::move(*result));
  }
  return results;
}

// Runs the op's reference on the elements' numbers, which shows where each of them goes.
std::optional<KnownElements> fold_layout(const Graph& graph, Node node, std::span<const KnownElements> inputs) {
  KnownElements pool;
  std::vector<Tensor> numbers;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const bool are_indices = node.op.as<ops::Gather>() != nullptr && i == 1;
    numbers.push_back(Tensor::allocate(DType::kI64, evaluate(graph.type(node.inputs[i]).shape, {})));
    for (int64_t k = 0; const KnownElement& element : inputs[i]) {
      const std::optional<Scalar> number = are_indices ? to_scalar(element) : Scalar(int64_t{std::ssize(pool)});
      if (!number) return std::nullopt;
      write_element(numbers.back(), k++, *number);
      pool.push_back(element);
    }
  }
  node.types[0].dtype = DType::kI64;
  const Tensor moved = evaluate_node(node, numbers, {})[0];
  KnownElements results;
  for (const int64_t number : std::span(moved.as<int64_t>(), moved.count())) results.push_back(pool[number]);
  return results;
}

bool only_moves_elements(const Op& op) {
  if (const auto* slice = op.as<ops::Slice>()) return slice->start.is_constant();
  return op.as<ops::Reshape>() != nullptr || op.as<ops::Transpose>() != nullptr || op.as<ops::Expand>() != nullptr ||
         op.as<ops::Concat>() != nullptr || op.as<ops::Gather>() != nullptr;
}

}  // namespace

KnownElements to_elements(const Dims& dims) {
  KnownElements elements;
  for (const Dim& dim : dims) elements.emplace_back(Fraction{dim});
  return elements;
}

Dims to_dims(const KnownElements& elements) {
  Dims dims;
  for (const KnownElement& element : elements) dims.push_back(std::get<Fraction>(element).numerator);
  return dims;
}

std::optional<KnownElements> KnownValues::find(Value value) const {
  if (hidden_.contains(value)) return std::nullopt;
  const Op& op = graph_.producer(value).op;
  if (const auto* list = op.as<ops::SizeList>()) return to_elements(list->values);
  if (const auto* constant = op.as<ops::Constant>()) {
    KnownElements elements;
    for (int64_t i = 0, count = constant->value.count(); i < count; ++i) {
      elements.push_back(to_element(read_element(constant->value, i)));
    }
    return elements;
  }
  const auto found = folded_.find(value);
  return found != folded_.end() ? std::optional(found->second) : std::nullopt;
}

std::optional<Dims> KnownValues::integers(Value value) const {
  if (is_float(graph_.type(value).dtype)) return std::nullopt;
  const auto elements = find(value);
  return elements ? std::optional(to_dims(*elements)) : std::nullopt;
}

std::optional<std::vector<double>> KnownValues::reals(Value value) const {
  const auto elements = is_small(graph_.type(value)) ? find(value) : std::nullopt;
  if (!elements) return std::nullopt;
  std::vector<double> reals;
  for (const KnownElement& element : *elements) {
    const auto scalar = to_scalar(element);
    if (!scalar) return std::nullopt;
    reals.push_back(to_double(*scalar));
  }
  return reals;
}

std::optional<KnownElements> KnownValues::fold(const Node& node) const {
  if (node.types.size() != 1 || !is_small(node.types[0])) return std::nullopt;
  if (const auto* iota = node.op.as<ops::Iota>()) return to_elements(to_dims(first_integers(iota->count.value())));
  std::vector<KnownElements> inputs;
  for (const Value input : node.inputs) {
    auto elements = is_small(graph_.type(input)) ? find(input) : std::nullopt;
    if (!elements) return std::nullopt;
    inputs.push_back(std::move(*elements));
  }
  if (const auto* map = node.op.as<ops::Map>()) {
    return map->program.reduces_rows() ? std::nullopt : fold_map(map->program, inputs);
  }
  return only_moves_elements(node.op) ? fold_layout(graph_, node, inputs) : std::nullopt;
}

}  // namespace fusible
