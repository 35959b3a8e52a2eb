#include "ir/program.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "base/error.h"

namespace fusible {
namespace {

enum class Takes : std::uint8_t { kAny, kNumbers, kFloats, kBits, kWords };

struct OpcodeInfo {
  std::string_view name;
  int arity;
  Takes takes;
  bool gives_bool = false;
};

// In the order of the enum.
constexpr auto kOpcodes = std::to_array<OpcodeInfo>({
    {"input", 0, Takes::kAny},          {"constant", 0, Takes::kAny},
    {"cast", 1, Takes::kAny},           {"reinterpret", 1, Takes::kWords},
    {"add", 2, Takes::kNumbers},        {"subtract", 2, Takes::kNumbers},
    {"multiply", 2, Takes::kNumbers},   {"divide", 2, Takes::kNumbers},
    {"remainder", 2, Takes::kNumbers},  {"minimum", 2, Takes::kNumbers},
    {"maximum", 2, Takes::kNumbers},    {"negate", 1, Takes::kNumbers},
    {"abs", 1, Takes::kNumbers},        {"divide_by_scale", 2, Takes::kFloats},
    {"pow", 2, Takes::kFloats},         {"floor", 1, Takes::kFloats},
    {"ceil", 1, Takes::kFloats},        {"round", 1, Takes::kFloats},
    {"sqrt", 1, Takes::kFloats},        {"exp", 1, Takes::kFloats},
    {"expm1", 1, Takes::kFloats},       {"log", 1, Takes::kFloats},
    {"sin", 1, Takes::kFloats},         {"cos", 1, Takes::kFloats},
    {"erf", 1, Takes::kFloats},         {"tanh", 1, Takes::kFloats},
    {"sigmoid", 1, Takes::kFloats},     {"softplus", 1, Takes::kFloats},
    {"lerp", 3, Takes::kFloats},        {"equal", 2, Takes::kAny, true},
    {"less", 2, Takes::kNumbers, true}, {"less_or_equal", 2, Takes::kNumbers, true},
    {"bit_and", 2, Takes::kBits},       {"bit_or", 2, Takes::kBits},
    {"bit_xor", 2, Takes::kBits},       {"select", 3, Takes::kAny},
    {"partner", 1, Takes::kAny},        {"row_sum", 1, Takes::kNumbers},
    {"row_max", 1, Takes::kNumbers},
});
static_assert(kOpcodes.size() == static_cast<std::size_t>(Opcode::kRowMax) + 1);

const OpcodeInfo& info(Opcode opcode) { return kOpcodes.at(static_cast<std::size_t>(opcode)); }

DType reinterpreted(DType dtype) {
  for (const auto& [real, word] : {std::pair(DType::kF32, DType::kU32), std::pair(DType::kF64, DType::kU64)}) {
    if (dtype == real || dtype == word) return dtype == real ? word : real;
  }
  return dtype;
}

bool accepts(Takes takes, DType dtype) {
  if (takes == Takes::kWords) return reinterpreted(dtype) != dtype;
  if (is_code(dtype)) return takes == Takes::kAny;
  return takes == Takes::kAny || (takes == Takes::kNumbers && dtype != DType::kBool) ||
         (takes == Takes::kFloats && is_float(dtype)) || (takes == Takes::kBits && !is_float(dtype));
}

// By bits, so that 0 and -0 stay apart.
std::int64_t bits_of(Scalar value) {
  return std::visit([](auto held) { return std::bit_cast<std::int64_t>(held); }, value);
}

}  // namespace

std::string_view name_of(Opcode opcode) { return info(opcode).name; }
int arity_of(Opcode opcode) { return info(opcode).arity; }

std::optional<Opcode> find_opcode(std::string_view name) {
  const auto* found = std::ranges::find(kOpcodes, name, &OpcodeInfo::name);
  if (found == kOpcodes.end()) return std::nullopt;
  return static_cast<Opcode>(found - kOpcodes.begin());
}

int Program::add(Instruction instruction) {
  std::array<int, 3> operands{};
  std::ranges::copy(instruction.operands, operands.begin());
  const auto [found, is_new] = numbers_.try_emplace(
      {instruction.opcode, instruction.dtype, operands, bits_of(instruction.literal)}, std::ssize(instructions_));
  if (is_new) instructions_.push_back(std::move(instruction));
  return found->second;
}

int Program::input(int index, DType dtype) { return add({Opcode::kInput, dtype, {}, std::int64_t{index}}); }

int Program::constant(Scalar value, DType dtype) {
  return add({Opcode::kConstant, dtype, {}, convert(value, DType::kF64, dtype)});
}

int Program::cast(int operand, DType dtype) {
  return dtype_of(operand) == dtype ? operand : add({Opcode::kCast, dtype, {operand}});
}

int Program::apply(Opcode opcode, std::vector<int> operands) {
  const OpcodeInfo& op = info(opcode);
  require(opcode > Opcode::kCast && opcode != Opcode::kPartner && std::ssize(operands) == op.arity,
          "{} cannot take {} operands", op.name, operands.size());
  const DType dtype = dtype_of(operands.back());
  for (int i = 0; i < op.arity; ++i) {
    const DType wanted = opcode == Opcode::kSelect && i == 0 ? DType::kBool : dtype;
    require(dtype_of(operands[i]) == wanted, "{} got {} where it needs {}", op.name, name_of(dtype_of(operands[i])),
            name_of(wanted));
  }
  require(accepts(op.takes, dtype), "{} does not take {}", op.name, name_of(dtype));
  const DType result = opcode == Opcode::kReinterpret ? reinterpreted(dtype) : dtype;
  return add({opcode, op.gives_bool ? DType::kBool : result, std::move(operands)});
}

std::vector<int> Program::inline_call(const Program& other, std::span<const int> arguments) {
  std::vector<int> moved;
  for (Instruction instruction : other.instructions_) {
    for (int& operand : instruction.operands) operand = moved[operand];
    const bool is_input = instruction.opcode == Opcode::kInput;
    moved.push_back(is_input ? arguments[instruction.input_index()] : add(std::move(instruction)));
  }
  std::vector<int> results = other.outputs_;
  for (int& result : results) result = moved[result];
  return results;
}

void Program::add_output(int value) { outputs_.push_back(value); }

Program Program::keep_outputs(std::span<const int> positions) const {
  Program kept;
  std::vector<int> moved(instructions_.size(), -1);
  // Depth first, so that the order of the result follows from its meaning alone.
  const auto keep = [&](const auto& self, int value) -> int {
    if (moved[value] < 0) {
      Instruction instruction = instructions_[value];
      for (int& operand : instruction.operands) operand = self(self, operand);
      moved[value] = kept.add(std::move(instruction));
    }
    return moved[value];
  };
  for (const int position : positions) kept.add_output(keep(keep, outputs_.at(position)));
  return kept;
}

Program Program::pruned() const {
  std::vector<int> positions(outputs_.size());
  std::iota(positions.begin(), positions.end(), 0);
  return keep_outputs(positions);
}

Program Program::identity(DType dtype) {
  Program program;
  program.add_output(program.input(0, dtype));
  return program;
}

const Instruction* Program::find(Opcode opcode) const {
  const auto found = std::ranges::find(instructions_, opcode, &Instruction::opcode);
  return found == instructions_.end() ? nullptr : &*found;
}

bool Program::reduces_rows() const {
  return std::ranges::any_of(instructions_, is_row_reduction, &Instruction::opcode);
}

std::vector<bool> Program::find_row_constants(const std::vector<bool>& inputs) const {
  std::vector<bool> constant;
  for (const Instruction& instruction : instructions_) {
    if (instruction.opcode == Opcode::kInput) {
      constant.push_back(instruction.input_index() < std::ssize(inputs) && inputs[instruction.input_index()]);
    } else {
      constant.push_back(is_row_reduction(instruction.opcode) ||
                         std::ranges::all_of(instruction.operands, [&](int operand) { return constant[operand]; }));
    }
  }
  return constant;
}

bool Program::is_identity() const {
  return outputs_.size() == 1 && instructions_.size() == 1 && instructions_[0].opcode == Opcode::kInput &&
         instructions_[0].input_index() == 0;
}

}  // namespace fusible
