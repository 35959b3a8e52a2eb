#include "passes/simplify.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ops/formulas.h"
#include "ops/map.h"
#include "passes/idioms.h"

namespace fusible {
namespace {

using enum Opcode;
using Result = std::optional<int>;

bool is_normal(double value) { return std::isnormal(static_cast<float>(value)); }

// For each instruction, whether a last bit of it can make a whole step of difference.
std::vector<bool> find_quantized(const Program& program) {
  std::vector<bool> quantized(program.instructions().size());
  for (auto i = static_cast<int>(quantized.size()) - 1; i >= 0; --i) {
    const Term term(program, i);
    const bool compares = (term.is(kEqual) || term.is(kLess) || term.is(kLessOrEqual)) && term[0] != term[1] &&
                          term[0].constant() != 0 && term[1].constant() != 0;
    const bool steps = term.is(kFloor) || term.is(kCeil) || term.is(kRound) || term.is(kRemainder) ||
                       term.is(kReinterpret) ||
                       (term.is(kCast) && (quantized[i] || !is_float(term.dtype()) || is_code(term.dtype())));
    // A block's scale follows from its largest element, whose last bit can then move all its codes.
    const bool sets_scale = term.is(kDivideByScale) && !term[1].constant();
    if (!compares && !steps && !sets_scale) continue;
    for (const int operand : term.get().operands) quantized[operand] = true;
  }
  return quantized;
}

// The coefficients of 1, x, x^2 and x^3.
using Cubic = std::array<double, 4>;

std::optional<Cubic> as_cubic(Term term, Term x, int depth = 8) {
  if (term == x) return Cubic{0, 1};
  if (const auto constant = term.constant()) return Cubic{*constant};
  if (depth == 0 || (!term.is(kAdd) && !term.is(kMultiply) && !term.is(kDivide))) return std::nullopt;
  const auto a = as_cubic(term[0], x, depth - 1);
  auto b = as_cubic(term[1], x, depth - 1);
  if (!a || !b || (term.is(kDivide) && !term[1].constant())) return std::nullopt;
  if (term.is(kDivide)) b->front() = 1 / b->front();
  Cubic result{};
  for (std::size_t i = 0; i < result.size(); ++i) {
    if (term.is(kAdd)) result[i] = (*a)[i] + (*b)[i];
    for (std::size_t j = 0; !term.is(kAdd) && j < result.size(); ++j) {
      const double coefficient = (*a)[i] * (*b)[j];
      if (coefficient == 0) continue;
      if (i + j >= result.size()) return std::nullopt;
      result[i + j] += coefficient;
    }
  }
  return result;
}

class Simplifier {
 public:
  Simplifier(const SimplifyOptions& options, bool only_widens) : options_(options), only_widens_(only_widens) {}

  Program run(const Program& program) && {
    const std::vector<bool> quantized = find_quantized(program);
    tests_for_nan_ = std::ranges::any_of(program.instructions(), [](const Instruction& instruction) {
      return instruction.opcode == kEqual && instruction.operands[0] == instruction.operands[1];
    });
    std::vector<int> values;
    for (Instruction instruction : program.instructions()) {
      for (int& operand : instruction.operands) operand = values[operand];
      const DType dtype = instruction.dtype;
      if (instruction.operands.empty()) {
        values.push_back(cast(out_.add(std::move(instruction)), computed_as(dtype)));
      } else if (instruction.opcode == kCast) {
        const Term x = term(instruction.operands[0]);
        const bool skips = is_half(dtype) && x.dtype() == DType::kF32 && !x.constant() && !options_.keeps_roundings &&
                           !quantized[values.size()];
        values.push_back(skips ? x.number() : cast(cast(x.number(), dtype), computed_as(dtype)));
      } else if (instruction.opcode == kPartner) {
        instruction.dtype = computed_as(dtype);
        values.push_back(out_.add(std::move(instruction)));
      } else {
        values.push_back(make(instruction.opcode, std::move(instruction.operands)));
      }
    }
    for (const int output : program.outputs()) out_.add_output(cast(values[output], program.dtype_of(output)));
    return out_.pruned();
  }

 private:
  Term term(int number) const { return {out_, number}; }
  Expr expr(Term term) { return {out_, term.number()}; }
  int number(double value, Term like) { return out_.constant(value, like.dtype()); }

  int cast(int operand, DType dtype) {
    const Term x = term(operand);
    if (x.dtype() == dtype) return operand;
    if (x.is(kCast) && is_4_bit(x[0].dtype()) && x.dtype() == computed_as(x[0].dtype()))
      return cast(x[0].number(), dtype);
    if (x.constant()) return out_.constant(convert(x.get().literal, x.dtype(), dtype), dtype);
    // A cast to a wider float changes no value.
    const bool widens = x.is(kCast) && x.dtype() >= DType::kF32 && is_float(x[0].dtype()) && x[0].dtype() < x.dtype();
    if (widens && (x[0].dtype() == dtype || (is_float(dtype) && x[0].dtype() == DType::kF32)))
      return cast(x[0].number(), dtype);
    return out_.cast(operand, dtype);
  }

  int make(Opcode opcode, std::vector<int> operands) {
    if (commutes(opcode) && term(operands[0]).constant()) std::swap(operands[0], operands[1]);
    const Term root = term(out_.apply(opcode, std::move(operands)));
    if (only_widens_) return root.number();
    for (const auto rule : {&Simplifier::fold_constants, &Simplifier::drop_neutral, &Simplifier::decide,
                            &Simplifier::spell_power, &Simplifier::spell_softmax, &Simplifier::spell_log_softmax,
                            &Simplifier::spell_division, &Simplifier::spell_scale, &Simplifier::spell_triple}) {
      if (const Result result = (this->*rule)(root)) return *result;
    }
    return root.number();
  }

  Result fold_constants(Term root) {
    Instruction instruction = root.get();
    if (!std::ranges::all_of(instruction.operands, [&](int operand) { return term(operand).is(kConstant); })) return {};
    if (is_row_reduction(instruction.opcode)) {
      if (!root.is(kRowSum) || !options_.columns) return {};
      return make(kMultiply, {root[0].number(), out_.constant(*options_.columns, root.dtype())});
    }
    Program alone;
    for (int& operand : instruction.operands) operand = alone.add(term(operand).get());
    alone.add_output(alone.add(std::move(instruction)));
    return out_.constant(ops::evaluate_program(alone, {})[0], root.dtype());
  }

  // x + 0, x - 0, x * 1, x / 1 and - -x -> x.
  Result drop_neutral(Term root) {
    if (root.is(kNegate) && root[0].is(kNegate)) return root[0][0].number();
    const bool adds = root.is(kAdd) || root.is(kSubtract);
    if (!adds && !root.is(kMultiply) && !root.is(kDivide) && !root.is(kDivideByScale)) return {};
    return root[1].constant() == (adds ? 0 : 1) ? Result(root[0].number()) : Result();
  }

  // Logic with a constant, and a choice by a constant or by a negation.
  Result decide(Term root) {
    if ((root.is(kAnd) || root.is(kOr)) && root.dtype() == DType::kBool && root[1].constant()) {
      return root[(root[1].constant() != 0) == root.is(kAnd) ? 0 : 1].number();
    }
    if (!root.is(kSelect)) return {};
    if (root[1] == root[2] || root[0].constant()) return root[root[0].constant() != 0 ? 1 : 2].number();
    if (!root[0].is(kXor) || root[0][1].constant() != 1) return {};
    return make(kSelect, {root[0][0].number(), root[2].number(), root[1].number()});
  }

  static bool is_statistic(Term x) {
    return x.is(kRowSum) || ((x.is(kAdd) || x.is(kDivide)) && x[1].constant() && is_statistic(x[0]));
  }

  // Squares and cubes become products, and roots of a row's statistic square roots.
  Result spell_power(Term root) {
    if (!root.is(kPow)) return {};
    const int x = root[0].number();
    const auto exponent = root[1].constant();
    if (exponent == 1) return x;
    if (exponent == 2) return make(kMultiply, {x, x});
    if (exponent == 3) return make(kMultiply, {make(kMultiply, {x, x}), x});
    if (!is_statistic(root[0])) return {};
    if (exponent == 0.5) return make(kSqrt, {x});
    return exponent == -0.5 ? Result(make(kDivide, {number(1, root), make(kSqrt, {x})})) : Result();
  }

  // e / row_sum(e) -> e * (1 / row_sum(e)) for e = exp(x), with the row's maximum taken from x if it is not yet.
  Result spell_softmax(Term root) {
    if (!root.is(kDivide) || !root[0].is(kExp) || !root[1].is(kRowSum) || root[1][0] != root[0]) return {};
    const Term x = root[0][0];
    const bool is_shifted = x.is(kSubtract) && x[1].is(kRowMax) && x[1][0] == x[0];
    // Without the maximum, a row of very low x is 0 / 0, which a guard may count on.
    if (!is_shifted && tests_for_nan_) return {};
    const Expr power = is_shifted ? expr(root[0]) : exp(expr(x) - row_max(expr(x)));
    return (power * (1 / row_sum(power))).instruction();
  }

  // s - log(row_sum(exp(s))) for s = x - row_max(x) -> the spelling that keeps the digits of a result near 0.
  Result spell_log_softmax(Term root) {
    if (!root.is(kSubtract) || !root[1].is(kLog) || !root[1][0].is(kRowSum)) return {};
    const Term shifted = root[0];
    const Term power = root[1][0][0];
    const bool is_shifted = shifted.is(kSubtract) && shifted[1].is(kRowMax) && shifted[1][0] == shifted[0];
    return is_shifted && power.is(kExp) && power[0] == shifted
               ? Result(formulas::log_softmax(expr(shifted[0])).instruction())
               : Result();
  }

  // x / sqrt(statistic) -> x * (1 / sqrt(statistic)). x / c -> x * (1 / c) where that is exact or allowed.
  Result spell_division(Term root) {
    // A sum or a product has been rounded, so it has no ties to keep.
    if (root.is(kDivideByScale) && (root[0].is(kAdd) || root[0].is(kMultiply)) && !options_.keeps_roundings &&
        is_normal(1 / root[1].constant().value_or(0))) {
      return make(kMultiply, {root[0].number(), number(1 / root[1].constant().value_or(0), root)});
    }
    if (!root.is(kDivide) || !is_float(root.dtype()) || root[0].constant()) return {};
    if (root[1].is(kSqrt) && is_statistic(root[1][0])) {
      return make(kMultiply, {root[0].number(), make(kDivide, {number(1, root), root[1].number()})});
    }
    const double divisor = root[1].constant().value_or(0);
    int exponent = 0;
    const bool is_exact = std::abs(std::frexp(divisor, &exponent)) == 0.5;
    if (root[0].is(kRowSum) || !is_normal(1 / divisor) || !(is_exact || options_.merges_scales)) return {};
    return make(kMultiply, {root[0].number(), number(1 / divisor, root)});
  }

  // row_sum(x) * (1 / n) -> row_sum(x) / n, for n columns. (x * a) * b -> x * (a * b) where that is allowed.
  Result spell_scale(Term root) {
    const auto factor = root.is(kMultiply) && is_float(root.dtype()) ? root[1].constant() : std::nullopt;
    if (!factor) return {};
    const auto columns = static_cast<double>(options_.columns.value_or(0));
    if (root[0].is(kRowSum) && columns > 0 && *factor == static_cast<float>(1 / columns) &&
        root.dtype() == DType::kF32) {
      return make(kDivide, {root[0].number(), number(columns, root)});
    }
    const double merged = root[0].is(kMultiply) ? root[0][1].constant().value_or(0) * *factor : 0;
    if (!options_.merges_scales || !is_normal(merged)) return {};
    return make(kMultiply, {root[0][0].number(), number(merged, root)});
  }

  // Three factors in any order and association.
  Result spell_triple(Term root) {
    if (!root.is(kMultiply) || !is_float(root.dtype())) return {};
    for (int side = 0; side < 2; ++side) {
      if (!root[side].is(kMultiply)) continue;
      std::array factors{root[side][0], root[side][1], root[1 - side]};
      std::ranges::sort(factors, {}, &Term::number);
      do {
        const auto [x, factor, rest] = factors;
        if (match_norm_factor(x, factor)) return (expr(x) * expr(factor) * expr(rest)).instruction();
        if (const Result gelu = factor.constant() == 0.5 ? spell_gelu(x, rest) : Result()) return gelu;
      } while (std::ranges::next_permutation(factors, {}, &Term::number).found);
    }
    return {};
  }

  // x * 0.5 * gate, for a gate of erf(a x) + 1 or tanh(a x + b x^3) + 1. The model's own a and b stay.
  Result spell_gelu(Term x, Term gate) {
    if (!gate.is(kAdd) || gate[1].constant() != 1 || (!gate[0].is(kErf) && !gate[0].is(kTanh))) return {};
    const auto [constant, linear, square, cube] = as_cubic(gate[0][0], x).value_or(Cubic{});
    if (constant != 0 || square != 0 || !is_normal(linear) || !is_normal(cube / linear + (cube == 0 ? 1 : 0)))
      return {};
    const Expr v = expr(x);
    const Expr inner = (cube == 0 ? v : v + v * v * v * (cube / linear)) * linear;
    return (v * 0.5 * (Expr::apply(gate[0].get().opcode, {inner}) + 1)).instruction();
  }

  const SimplifyOptions& options_;
  bool only_widens_;
  bool tests_for_nan_ = false;
  Program out_;
};

}  // namespace

std::optional<int64_t> static_columns(const Dims& shape) {
  return !shape.empty() && shape.back().is_constant() ? std::optional(shape.back().value()) : std::nullopt;
}

Program simplify(const Program& program, const SimplifyOptions& options) {
  Program simple = Simplifier(options, /*only_widens=*/false).run(program);
  // A row program must stay one: its stores may be for rows, not for elements.
  return simple.reduces_rows() == program.reduces_rows() ? simple
                                                         : Simplifier(options, /*only_widens=*/true).run(program);
}

}  // namespace fusible
