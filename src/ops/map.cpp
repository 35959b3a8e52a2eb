#include "ops/map.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "ops/quantization.h"

namespace fusible::ops {
namespace {

template <class T>
using Arguments = std::array<T, 3>;

Scalar apply_to_floats(Opcode opcode, Arguments<double> arguments) {
  using enum Opcode;
  const auto [a, b, c] = arguments;
  // clang-format off
  switch (opcode) {
    case kAdd: return a + b;
    case kSubtract: return a - b;
    case kMultiply: return a * b;
    case kDivide: case kDivideByScale: return a / b;
    case kRemainder: return std::fmod(a, b);
    case kMin: return std::isnan(b) ? b : std::min(a, b);
    case kMax: return std::isnan(b) ? b : std::max(a, b);
    case kNegate: return -a;
    case kAbs: return std::abs(a);
    case kPow: return std::pow(a, b);
    case kFloor: return std::floor(a);
    case kCeil: return std::ceil(a);
    case kRound: return std::nearbyint(a);
    case kSqrt: return std::sqrt(a);
    case kExp: return std::exp(a);
    case kExpm1: return std::expm1(a);
    case kLog: return std::log(a);
    case kSin: return std::sin(a);
    case kCos: return std::cos(a);
    case kErf: return std::erf(a);
    case kTanh: return std::tanh(a);
    case kSigmoid: return 1 / (1 + std::exp(-a));
    case kSoftplus: return std::max(a, 0.0) + std::log1p(std::exp(-std::abs(a)));
    case kLerp: return a + c * (b - a);
    case kEqual: return int64_t{a == b};
    case kLess: return int64_t{a < b};
    case kLessOrEqual: return int64_t{a <= b};
    default: bug("not an op on floats");
  }
  // clang-format on
}

// 128 bits hold every signed and unsigned operand, so that nothing overflows before the result is wrapped.
using Wide = __int128;

Wide apply_to_integers(Opcode opcode, Arguments<Wide> arguments) {
  using enum Opcode;
  const Wide a = arguments[0];
  const Wide b = arguments[1];
  // clang-format off
  switch (opcode) {
    case kAdd: return a + b;
    case kSubtract: return a - b;
    case kMultiply: return static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b);
    case kDivide: return b == 0 ? 0 : a / b;
    case kRemainder: return b == 0 ? 0 : a % b;
    case kMin: return std::min(a, b);
    case kMax: return std::max(a, b);
    case kNegate: return -a;
    case kAbs: return std::max(a, -a);
    case kEqual: return Wide{a == b};
    case kLess: return Wide{a < b};
    case kLessOrEqual: return Wide{a <= b};
    case kAnd: return a & b;
    case kOr: return a | b;
    case kXor: return a ^ b;
    default: bug("not an op on integers");
  }
  // clang-format on
}

Scalar reinterpret(Scalar value, DType from) {
  if (from == DType::kF32) return int64_t{std::bit_cast<std::uint32_t>(static_cast<float>(to_double(value)))};
  if (from == DType::kF64) return std::bit_cast<int64_t>(to_double(value));
  const int64_t bits = std::get<int64_t>(value);
  return from == DType::kU32 ? std::bit_cast<float>(static_cast<std::uint32_t>(bits)) : std::bit_cast<double>(bits);
}

// `dtype` is that of the first operand.
Scalar apply(DType dtype, const Instruction& instruction, std::span<const Scalar> values) {
  const std::vector<int>& operands = instruction.operands;
  if (instruction.opcode == Opcode::kCast) return convert(values[operands[0]], dtype, instruction.dtype);
  if (instruction.opcode == Opcode::kReinterpret) return reinterpret(values[operands[0]], dtype);
  if (instruction.opcode == Opcode::kSelect) return values[operands[to_double(values[operands[0]]) != 0 ? 1 : 2]];
  if (is_float(dtype)) {
    Arguments<double> floats{};
    std::ranges::transform(operands, floats.begin(), [&](int operand) { return to_double(values[operand]); });
    if (instruction.opcode == Opcode::kDivideByScale && dtype == DType::kF32)
      return divide_by_scale(floats[0], floats[1]);
    return apply_to_floats(instruction.opcode, floats);
  }
  Arguments<Wide> integers{};
  std::ranges::transform(operands, integers.begin(), [&](int operand) {
    const int64_t bits = std::get<int64_t>(values[operand]);
    return dtype == DType::kU64 ? Wide{static_cast<std::uint64_t>(bits)} : Wide{bits};
  });
  return convert(static_cast<int64_t>(apply_to_integers(instruction.opcode, integers)), DType::kI64, instruction.dtype);
}

Scalar apply(const Program& program, const Instruction& instruction, std::span<const Scalar> values) {
  return apply(program.dtype_of(instruction.operands[0]), instruction, values);
}

Scalar least_of(DType dtype) {
  if (is_float(dtype)) return -std::numeric_limits<double>::infinity();
  return is_signed_integer(dtype) ? int64_t{-1} << (8 * size_of(dtype) - 1) : 0;
}

Scalar reduce_row(const Instruction& reduction, std::span<const std::vector<Scalar>> columns) {
  const bool sums = reduction.opcode == Opcode::kRowSum;
  const Instruction step{sums ? Opcode::kAdd : Opcode::kMax, reduction.dtype, {0, 1}};
  Scalar total = sums ? convert(0.0, DType::kF64, reduction.dtype) : least_of(reduction.dtype);
  for (const std::vector<Scalar>& values : columns) {
    total = apply(reduction.dtype, step, std::array{total, values[reduction.operands[0]]});
  }
  return total;
}

// The values of all instructions, for each column of a row and for one more, in which those that are the same along the
// row can be found even if it is empty.
std::vector<std::vector<Scalar>> evaluate_row(const Program& program, std::span<const Tensor> inputs, int64_t row) {
  const int64_t count = inputs[0].shape.back();
  std::vector<std::vector<Scalar>> columns(count + 1);
  for (const Instruction& instruction : program.instructions()) {
    const bool reduces = is_row_reduction(instruction.opcode);
    const Scalar same = reduces ? reduce_row(instruction, std::span(columns).first(count)) : instruction.literal;
    for (int64_t column = 0; std::vector<Scalar>& values : columns) {
      if (instruction.opcode == Opcode::kInput) {
        const Tensor& input = inputs[instruction.input_index()];
        const int64_t width = input.shape.back();
        values.push_back(width > 0 ? read_element(input, row * width + std::min(column++, width - 1))
                                   : convert(0.0, DType::kF64, instruction.dtype));
      } else {
        values.push_back(reduces || instruction.operands.empty() ? same : apply(program, instruction, values));
      }
    }
  }
  return columns;
}

void evaluate_rows(const Program& program, const Evaluation& e) {
  const int64_t width = e.outputs[0].shape.back();
  for (int64_t row = 0; row * width < e.outputs[0].count(); ++row) {
    const auto columns = evaluate_row(program, e.inputs, row);
    for (int k = 0; const int output : program.outputs()) {
      for (int64_t i = 0; i < width; ++i) write_element(e.outputs[k], row * width + i, columns[i][output]);
      ++k;
    }
  }
}

}  // namespace

void check_program_inputs(const Program& program, std::span<const DType> dtypes) {
  for (const Instruction& instruction : program.instructions()) {
    if (instruction.opcode != Opcode::kInput) continue;
    const int index = instruction.input_index();
    require(0 <= index && index < std::ssize(dtypes), "a program reads input {} of {}", index, dtypes.size());
    require(instruction.dtype == dtypes[index], "a program reads input {} as {}, but it is {}", index,
            name_of(instruction.dtype), name_of(dtypes[index]));
  }
}

std::vector<Scalar> evaluate_program(const Program& program, std::span<const Scalar> inputs) {
  std::vector<Scalar> values;
  values.reserve(program.instructions().size());
  for (const Instruction& instruction : program.instructions()) {
    if (instruction.opcode == Opcode::kInput) {
      values.push_back(inputs[instruction.input_index()]);
    } else {
      values.push_back(instruction.operands.empty() ? instruction.literal : apply(program, instruction, values));
    }
  }
  std::vector<Scalar> outputs(program.outputs().size());
  std::ranges::transform(program.outputs(), outputs.begin(), [&](int output) { return values[output]; });
  return outputs;
}

std::vector<TensorType> Map::infer(Operands& in) const {
  require(in.count() > 0 && !program.outputs().empty(), "needs at least one input and one output");
  const Dims& shape = in[0].shape;
  require(!shape.empty() || !program.reduces_rows(), "a scalar has no row to reduce");
  std::vector<DType> dtypes;
  for (const TensorType& type : in.types) {
    require(type.rank() == in[0].rank(), "needs inputs of one shape, got {} and {}", in[0].to_string(),
            type.to_string());
    for (int axis = 0; axis < type.rank(); ++axis) {
      in.require_size({type.shape[axis], shape[axis], false, fmt::format("axis {} of an elementwise operand", axis)});
    }
    dtypes.push_back(type.dtype);
  }
  check_program_inputs(program, dtypes);
  std::vector<TensorType> types;
  for (const int output : program.outputs()) types.push_back({program.dtype_of(output), shape});
  return types;
}

TensorType Reduce::infer(Operands& in) const {
  Operands expanded = in;
  std::vector<bool> is_column;
  for (TensorType& type : expanded.types) {
    is_column.push_back(type.rank() > 0 && type.shape.back() == 1);
    if (is_column.back() && in[0].rank() > 0) type.shape.back() = in[0].shape.back();
  }
  TensorType type = Map{program}.infer(expanded)[0];
  in.requirements = std::move(expanded.requirements);
  require(program.reduces_rows() && program.outputs().size() == 1 &&
              program.find_row_constants(is_column)[program.outputs()[0]],
          "needs a row program with one output, which is the same along the row");
  type.shape.back() = 1;
  return type;
}

void Reduce::evaluate(const Evaluation& e) const { evaluate_rows(program, e); }

void Map::evaluate(const Evaluation& e) const {
  if (program.reduces_rows()) return evaluate_rows(program, e);
  std::vector<Scalar> elements(e.inputs.size());
  for (int64_t i = 0, count = e.outputs[0].count(); i < count; ++i) {
    std::ranges::transform(e.inputs, elements.begin(), [i](const Tensor& input) { return read_element(input, i); });
    for (int k = 0; const Scalar result : evaluate_program(program, elements)) write_element(e.outputs[k++], i, result);
  }
}

}  // namespace fusible::ops
