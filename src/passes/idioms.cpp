#include "passes/idioms.h"

namespace fusible {
namespace {

using enum Opcode;

// The x of 1 / opcode(x).
std::optional<Term> match_inverse(Term term, Opcode opcode) {
  return term.is(kDivide) && term[0].constant() == 1 && term[1].is(opcode) ? std::optional(term[1][0]) : std::nullopt;
}

}  // namespace

std::optional<Term> match_softmax(Term term) {
  for (int side = 0; term.is(kMultiply) && side < 2; ++side) {
    const Term power = term[side];
    if (match_inverse(term[1 - side], kRowSum) != power || !power.is(kExp) || !power[0].is(kSubtract)) continue;
    if (power[0][1].is(kRowMax) && power[0][1][0] == power[0][0]) return power[0][0];
  }
  return std::nullopt;
}

std::optional<double> match_norm_factor(Term x, Term factor) {
  const auto variance = match_inverse(factor, kSqrt);
  if (!variance) return std::nullopt;
  const Term mean = variance->is(kAdd) && (*variance)[1].constant() >= 0 ? (*variance)[0] : *variance;
  if (!mean.is(kDivide) || !mean[0].is(kRowSum) || !(mean[1].constant() > 0)) return std::nullopt;
  const Term square = mean[0][0];
  return square.is(kMultiply) && square[0] == x && square[1] == x ? mean[1].constant() : std::nullopt;
}

}  // namespace fusible
