// What range analysis and the attention rule look for in a program, in the form that `simplify` leaves it in.
#pragma once

#include <optional>

#include "ir/program.h"

namespace fusible {

/// An instruction of a program. It stays valid while the program grows.
class Term {
 public:
  Term(const Program& program, int number) : program_(&program), number_(number) {}

  int number() const { return number_; }
  DType dtype() const { return get().dtype; }
  bool is(Opcode opcode) const { return get().opcode == opcode; }
  /// Its operand.
  Term operator[](int i) const { return {*program_, get().operands.at(i)}; }
  std::optional<double> constant() const {
    return is(Opcode::kConstant) ? std::optional(to_double(get().literal)) : std::nullopt;
  }
  const Instruction& get() const { return program_->instructions()[number_]; }
  bool operator==(const Term&) const = default;

 private:
  const Program* program_;
  int number_;
};

/// The x of exp(x - row_max(x)) * (1 / row_sum(exp(x - row_max(x)))).
std::optional<Term> match_softmax(Term term);

/// The n of `factor` = 1 / sqrt(row_sum(x * x) / n + epsilon), with an epsilon that is absent or not negative.
/// A row of x * factor is then at most sqrt(n) long. This is the core of RMSNorm, and with a centred x of LayerNorm.
std::optional<double> match_norm_factor(Term x, Term factor);

}  // namespace fusible
