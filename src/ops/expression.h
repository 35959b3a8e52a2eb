// Programs written as formulas.
#pragma once

#include <initializer_list>
#include <span>

#include "ir/program.h"

namespace fusible {

/// A value in a program that is being written, or a number that takes the type of the operands beside it.
class Expr {
 public:
  Expr(Program& program, int instruction) : program_(&program), instruction_(instruction) {}
  Expr(double number) : number_(number) {}             // NOLINT(google-explicit-constructor)
  Expr(int number) : number_(std::int64_t{number}) {}  // NOLINT(google-explicit-constructor)

  /// The last operand that is not a number gives the numbers their type.
  static Expr apply(Opcode opcode, std::initializer_list<Expr> operands);

  int instruction() const { return instruction_; }
  DType dtype() const { return program_->dtype_of(instruction_); }
  Expr cast(DType dtype) const { return {*program_, program_->cast(instruction_, dtype)}; }
  /// A constant of this value's type.
  Expr constant(Scalar number) const { return {*program_, program_->constant(number, dtype())}; }
  /// Float32 for a narrower float, so that a formula's constants and steps are not rounded to that.
  Expr widen() const { return cast(computed_as(dtype())); }

  /// The program that gives these values, without the instructions that they do not need.
  static Program finish(std::span<const Expr> outputs);

  friend Expr operator+(Expr a, Expr b) { return apply(Opcode::kAdd, {a, b}); }
  friend Expr operator-(Expr a, Expr b) { return apply(Opcode::kSubtract, {a, b}); }
  friend Expr operator*(Expr a, Expr b) { return apply(Opcode::kMultiply, {a, b}); }
  friend Expr operator/(Expr a, Expr b) { return apply(Opcode::kDivide, {a, b}); }
  friend Expr operator%(Expr a, Expr b) { return apply(Opcode::kRemainder, {a, b}); }
  friend Expr operator&(Expr a, Expr b) { return apply(Opcode::kAnd, {a, b}); }
  friend Expr operator|(Expr a, Expr b) { return apply(Opcode::kOr, {a, b}); }
  friend Expr operator^(Expr a, Expr b) { return apply(Opcode::kXor, {a, b}); }
  friend Expr operator<(Expr a, Expr b) { return apply(Opcode::kLess, {a, b}); }
  friend Expr operator<=(Expr a, Expr b) { return apply(Opcode::kLessOrEqual, {a, b}); }
  friend Expr operator>(Expr a, Expr b) { return b < a; }
  friend Expr operator>=(Expr a, Expr b) { return b <= a; }
  friend Expr operator-(Expr a) { return apply(Opcode::kNegate, {a}); }
  /// Flips every bit, so it is also the negation of a bool.
  friend Expr operator~(Expr a) { return a ^ -1; }

  friend Expr equal(Expr a, Expr b) { return apply(Opcode::kEqual, {a, b}); }
  friend Expr min(Expr a, Expr b) { return apply(Opcode::kMin, {a, b}); }
  friend Expr max(Expr a, Expr b) { return apply(Opcode::kMax, {a, b}); }
  friend Expr clamp(Expr a, Expr lowest, Expr highest) { return min(max(a, lowest), highest); }
  friend Expr select(Expr condition, Expr a, Expr b) { return apply(Opcode::kSelect, {condition, a, b}); }
  friend Expr lerp(Expr a, Expr b, Expr t) { return apply(Opcode::kLerp, {a, b, t}); }
  friend Expr pow(Expr a, Expr b) { return apply(Opcode::kPow, {a, b}); }
  friend Expr abs(Expr a) { return apply(Opcode::kAbs, {a}); }
  friend Expr floor(Expr a) { return apply(Opcode::kFloor, {a}); }
  friend Expr ceil(Expr a) { return apply(Opcode::kCeil, {a}); }
  friend Expr round(Expr a) { return apply(Opcode::kRound, {a}); }
  friend Expr sqrt(Expr a) { return apply(Opcode::kSqrt, {a}); }
  friend Expr exp(Expr a) { return apply(Opcode::kExp, {a}); }
  friend Expr expm1(Expr a) { return apply(Opcode::kExpm1, {a}); }
  friend Expr log(Expr a) { return apply(Opcode::kLog, {a}); }
  friend Expr sin(Expr a) { return apply(Opcode::kSin, {a}); }
  friend Expr cos(Expr a) { return apply(Opcode::kCos, {a}); }
  friend Expr erf(Expr a) { return apply(Opcode::kErf, {a}); }
  friend Expr tanh(Expr a) { return apply(Opcode::kTanh, {a}); }
  friend Expr sigmoid(Expr a) { return apply(Opcode::kSigmoid, {a}); }
  friend Expr softplus(Expr a) { return apply(Opcode::kSoftplus, {a}); }
  friend Expr row_sum(Expr a) { return apply(Opcode::kRowSum, {a}); }
  friend Expr row_max(Expr a) { return apply(Opcode::kRowMax, {a}); }
  friend Expr row_mean(Expr a) { return row_sum(a) / row_sum(a.constant(1.0)); }

 private:
  Program* program_ = nullptr;
  int instruction_ = 0;
  Scalar number_;
};

}  // namespace fusible
