// Tile programs: the arithmetic of elementwise ops, epilogues and recurrent cells.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <tuple>
#include <vector>

#include "base/scalar.h"

namespace fusible {

/// Operands have one type, which is also the result's, unless noted. Integers wrap. Codes (`is_code`) are only
/// cast, chosen and compared for equality.
enum class Opcode : std::uint8_t {
  kInput,        // Input number `literal`.
  kConstant,     // `literal`.
  kCast,         // To the instruction's type, from any.
  kReinterpret,  // The same bits: between float32 and uint32, or float64 and uint64.
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,     // Integers truncate, and give 0 for a divisor of 0.
  kRemainder,  // With the dividend's sign; 0 for an integer divisor of 0.
  kMin,        // NaN if either is.
  kMax,        // NaN if either is.
  kNegate,
  kAbs,
  // Floats only.
  kDivideByScale,  // A quotient that is then quantized. It is exact at ties, and may be a last bit off elsewhere.
  kPow,
  kFloor,
  kCeil,
  kRound,  // Ties to even.
  kSqrt,
  kExp,
  kExpm1,
  kLog,
  kSin,
  kCos,
  kErf,
  kTanh,
  kSigmoid,
  kSoftplus,
  kLerp,  // a + t * (b - a) for (a, b, t). One op, so that range analysis sees that it stays between a and b.
  // Giving bool.
  kEqual,
  kLess,
  kLessOrEqual,
  // Bitwise, for integers and bool.
  kAnd,
  kOr,
  kXor,
  kSelect,  // (bool, if true, if false).
  // Only in a product's epilogue on a GPU: the operand, with adjacent runs of `literal` columns swapped.
  kPartner,
  // Over the last axis of the domain, in any order, with the result at every element of the row. The operand may be the
  // same along the row: the sum of 1 is the row's length. In a region they never have a 16-bit type.
  kRowSum,  // 0 for an empty row.
  kRowMax,  // NaN if any is. For an empty row, -infinity or the type's least integer.
};

inline bool is_row_reduction(Opcode opcode) { return opcode >= Opcode::kRowSum; }

std::string_view name_of(Opcode opcode);
std::optional<Opcode> find_opcode(std::string_view name);
int arity_of(Opcode opcode);

struct Instruction {
  Opcode opcode = Opcode::kConstant;
  DType dtype = DType::kF32;
  /// Earlier instructions.
  std::vector<int> operands{};
  Scalar literal{};

  int input_index() const { return static_cast<int>(std::get<std::int64_t>(literal)); }
};

/// Straight-line code from scalar inputs to scalar outputs. Its user binds them to views, sums or states.
/// Back ends may hold narrow floats in 32 bits between instructions; only a cast and a store must round.
class Program {
 public:
  /// Each of these returns the number of an instruction, and reuses an equal one.
  int input(int index, DType dtype);
  int constant(Scalar value, DType dtype);
  int cast(int operand, DType dtype);
  /// Refuses operands of the wrong number or type.
  int apply(Opcode opcode, std::vector<int> operands);

  /// Adds an instruction that is known to be right, such as one of another program with its operands renumbered.
  int add(Instruction instruction);

  /// Appends the code of `other`, with `arguments[i]` as its input i. Returns its outputs.
  std::vector<int> inline_call(const Program& other, std::span<const int> arguments);

  void add_output(int value);

  const std::vector<Instruction>& instructions() const { return instructions_; }
  const std::vector<int>& outputs() const { return outputs_; }
  DType dtype_of(int value) const { return instructions_.at(value).dtype; }

  /// The code for the outputs at these positions alone. Inputs keep their numbers.
  Program keep_outputs(std::span<const int> positions) const;
  /// Without the instructions that no output needs.
  Program pruned() const;
  /// One input, given back unchanged.
  static Program identity(DType dtype);
  bool is_identity() const;

  /// The first instruction of this kind, or null.
  const Instruction* find(Opcode opcode) const;
  /// Whether it is a row program: one with a row reduction.
  bool reduces_rows() const;
  /// For each instruction, whether it is the same along a row: a constant, a row reduction, an input for which
  /// `inputs` says so, or a function of those alone.
  std::vector<bool> find_row_constants(const std::vector<bool>& inputs = {}) const;

  bool operator==(const Program& other) const { return numbers_ == other.numbers_ && outputs_ == other.outputs_; }

 private:
  std::vector<Instruction> instructions_;
  std::vector<int> outputs_;
  /// Each instruction's number, by its opcode, type, operands and the bits of its literal.
  std::map<std::tuple<Opcode, DType, std::array<int, 3>, std::int64_t>, int> numbers_;
};

}  // namespace fusible
