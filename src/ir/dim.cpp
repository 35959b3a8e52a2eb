#include "ir/dim.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <tuple>

#include "ir/symbols.h"

namespace fusible {

struct Dim::Atom {
  Function function;
  Dim a, b;  // A symbol keeps its index in `a`.
  // These follow from the rest, and save walking it again.
  bool never_negative = true;
  int formula_length = 1;

  friend std::strong_ordering operator<=>(const Atom& x, const Atom& y) {
    if (x.function != y.function) return x.function <=> y.function;
    const auto first = compare(x.a, y.a);
    return first != 0 ? first : compare(x.b, y.b);
  }
  bool operator==(const Atom& other) const { return (*this <=> other) == 0; }
};

struct Dim::Term {
  std::vector<Atom> atoms;  // Sorted; repeated for powers.
  int64_t coefficient;

  auto operator<=>(const Term&) const = default;

  static void add_symbols(const Dim& sum, Symbols& symbols) {
    if (sum.is_constant()) return;
    for (const Term& term : *sum.terms_) {
      for (const Atom& atom : term.atoms) {
        if (atom.function == Function::kSymbol) symbols.insert(static_cast<int>(atom.a.value()));
        add_symbols(atom.a, symbols);
        add_symbols(atom.b, symbols);
      }
    }
  }
};

/// The lesser or the greater of two Dims.
struct Dim::Choice {
  Function function;
  Dim a, b;
};

namespace {

using Function = Dim::Function;

// Products of sums grow exponentially; no real shape comes near this.
constexpr std::size_t kMostTerms = 256;

int64_t compute(Function function, int64_t a, int64_t b) {
  switch (function) {
    case Function::kFloorDiv:
      if (b == 0 || b == -1) return checked_multiply(a, b);
      return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
    case Function::kMin:
      return std::min(a, b);
    case Function::kMax:
      return std::max(a, b);
    case Function::kBroadcast:
      return a == 1 ? b : a;
    case Function::kSymbol:
      break;
  }
  bug("a symbol is not a function");
}

std::optional<Dim> simplify(Function function, const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return compute(function, a.value(), b.value());
  if (function == Function::kFloorDiv) return divide_exactly(a, b);
  if (function == Function::kBroadcast) {
    if (a == b || b == 1) return a;
    if (a == 1 || b.is_constant()) return b;
    return a.is_constant() ? std::optional(a) : std::nullopt;
  }
  const bool is_min = function == Function::kMin;
  if ((a - b).never_negative()) return is_min ? b : a;
  if ((b - a).never_negative()) return is_min ? a : b;
  return std::nullopt;
}

std::string print(const Dim::Atom& atom, std::span<const std::string> names) {
  if (atom.function != Function::kSymbol) {
    return fmt::format("{}({}, {})", name_of(atom.function), atom.a.to_string(names), atom.b.to_string(names));
  }
  return names.empty() ? fmt::format("s{}", atom.a.value()) : names[atom.a.value()];
}

}  // namespace

std::string_view name_of(Function function) {
  constexpr std::array<std::string_view, 5> kNames{"symbol", "floor_div", "lesser", "greater", "broadcast"};
  return kNames.at(static_cast<std::size_t>(function));
}

Dim Dim::from_terms(std::vector<Term> terms) {
  std::ranges::sort(terms);
  Dim result;
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (term.atoms.empty()) {
      result.constant_ = checked_add(result.constant_, term.coefficient);
    } else if (!merged.empty() && merged.back().atoms == term.atoms) {
      merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (merged.size() > kMostTerms)
    throw LongFormula(fmt::format("a size is a formula of more than {} terms", kMostTerms));
  if (!merged.empty()) result.terms_ = std::make_shared<const std::vector<Term>>(std::move(merged));
  if (result.formula_length() > kLongestFormula)
    throw LongFormula(fmt::format("a size is a formula of more than the limit of {} parts", kLongestFormula));
  return result;
}

std::vector<Dim::Term> Dim::all_terms() const {
  std::vector<Term> terms = terms_ ? *terms_ : std::vector<Term>{};
  if (constant_ != 0) terms.push_back({{}, constant_});
  return terms;
}

Dim Dim::symbol(int index) { return from_terms({{{{Function::kSymbol, index, 0}}, 1}}); }

Dim Dim::apply(Function function, const Dim& a, const Dim& b) {
  if (auto simple = simplify(function, a, b)) return *simple;
  // max(max(p, q), r) is max(p, r) where q <= r, which keeps a chain of slices from nesting.
  for (const auto& [nested, other] : {std::tie(a, b), std::tie(b, a)}) {
    if (const auto whole = function == Function::kBroadcast ? nested.broadcast_with(other) : std::nullopt)
      return *whole;
    const auto inner = nested.as_choice();
    if (!inner || inner->function != function) continue;
    if (simplify(function, inner->a, other) == other) return apply(function, inner->b, other);
    if (simplify(function, inner->b, other) == other) return apply(function, inner->a, other);
  }
  const bool swap = function != Function::kFloorDiv && compare(b, a) < 0;
  const bool never_negative =
      function == Function::kMax ? a.never_negative() || b.never_negative() : a.never_negative() && b.never_negative();
  const Atom atom{function, swap ? b : a, swap ? a : b, never_negative, a.formula_length() + b.formula_length() + 1};
  return from_terms({{{atom}, 1}});
}

// broadcast(broadcast(p, q), p) is broadcast(p, q). broadcast(min(p, 512), p) is p, as where a table of positions is
// sliced to a sequence's length.
std::optional<Dim> Dim::broadcast_with(const Dim& other) const {
  const std::vector<Term> terms = all_terms();
  if (terms.size() != 1 || terms[0].coefficient != 1 || terms[0].atoms.size() != 1) return std::nullopt;
  const Atom& atom = terms[0].atoms[0];
  if (atom.function == Function::kSymbol || (atom.a != other && atom.b != other)) return std::nullopt;
  if (atom.function == Function::kBroadcast) return *this;
  const Dim& limit = atom.a == other ? atom.b : atom.a;
  return atom.function == Function::kMin && (limit - 1).never_negative() ? std::optional(other) : std::nullopt;
}

int Dim::formula_length() const {
  int length = 0;
  if (!terms_) return length;
  for (const Term& term : *terms_) {
    for (const Atom& atom : term.atoms) length += atom.formula_length;
  }
  return length;
}

// c * max(p, q) + r is max(c * p + r, c * q + r), or the min of those where c < 0.
std::optional<Dim::Choice> Dim::as_choice() const {
  for (const Term& term : all_terms()) {
    if (term.atoms.size() != 1) continue;
    const Atom& atom = term.atoms[0];
    if (atom.function != Function::kMin && atom.function != Function::kMax) continue;
    const Dim rest = *this - from_terms({term});
    const bool is_max = (atom.function == Function::kMax) == (term.coefficient > 0);
    return Choice{is_max ? Function::kMax : Function::kMin, atom.a * term.coefficient + rest,
                  atom.b * term.coefficient + rest};
  }
  return std::nullopt;
}

int64_t Dim::value() const {
  ensure(is_constant(), "a dynamic size was taken for a static one");
  return constant_;
}

std::optional<int> Dim::as_symbol() const {
  if (constant_ != 0 || !terms_ || terms_->size() != 1) return std::nullopt;
  const Term& term = terms_->front();
  if (term.coefficient != 1 || term.atoms.size() != 1 || term.atoms[0].function != Function::kSymbol) {
    return std::nullopt;
  }
  return static_cast<int>(term.atoms[0].a.value());
}

int64_t Dim::evaluate(std::span<const int64_t> sizes) const {
  int64_t sum = constant_;
  if (!terms_) return sum;
  for (const Term& term : *terms_) {
    int64_t value = term.coefficient;
    for (const Atom& atom : term.atoms) {
      const int64_t a = atom.a.evaluate(sizes);
      const bool is_symbol = atom.function == Function::kSymbol;
      require(!is_symbol || (a >= 0 && a < std::ssize(sizes)), "a size uses symbol {}, which has no value", a);
      value = checked_multiply(value, is_symbol ? sizes[a] : compute(atom.function, a, atom.b.evaluate(sizes)));
    }
    sum = checked_add(sum, value);
  }
  return sum;
}

bool Dim::proves_never_negative(int case_splits) const {
  const bool all_parts_are = std::ranges::all_of(all_terms(), [](const Term& term) {
    return term.coefficient > 0 && std::ranges::all_of(term.atoms, &Atom::never_negative);
  });
  const auto choice = all_parts_are || case_splits == 0 ? std::nullopt : as_choice();
  if (!choice) return all_parts_are;
  const auto proves = [&](const Dim& part) { return part.proves_never_negative(case_splits - 1); };
  return choice->function == Function::kMax ? proves(choice->a) || proves(choice->b)
                                            : proves(choice->a) && proves(choice->b);
}

int64_t Dim::known_divisor() const {
  int64_t divisor = 0;
  for (const Term& term : all_terms()) divisor = std::gcd(divisor, term.coefficient);
  return divisor;
}

std::string Dim::to_string(std::span<const std::string> names) const {
  if (is_constant()) return std::to_string(constant_);
  std::vector<std::string> summands;
  for (const Term& term : all_terms()) {
    std::vector<std::string> factors;
    if (term.coefficient != 1 || term.atoms.empty()) factors.push_back(std::to_string(term.coefficient));
    for (const Atom& atom : term.atoms) factors.push_back(print(atom, names));
    summands.push_back(fmt::format("{}", fmt::join(factors, "*")));
  }
  return fmt::format("{}", fmt::join(summands, " + "));
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return checked_add(a.constant_, b.constant_);
  std::vector<Dim::Term> terms = a.all_terms();
  std::ranges::move(b.all_terms(), std::back_inserter(terms));
  return Dim::from_terms(std::move(terms));
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return checked_multiply(a.constant_, b.constant_);
  std::vector<Dim::Term> terms;
  for (const Dim::Term& x : a.all_terms()) {
    for (const Dim::Term& y : b.all_terms()) {
      Dim::Term& term = terms.emplace_back(Dim::Term{{}, checked_multiply(x.coefficient, y.coefficient)});
      std::ranges::merge(x.atoms, y.atoms, std::back_inserter(term.atoms));
      require(term.atoms.size() <= kMostTerms, "a size is a product of more than {} factors", kMostTerms);
    }
  }
  return Dim::from_terms(std::move(terms));
}

std::optional<Dim> divide_exactly(const Dim& a, const Dim& b) {
  const std::vector<Dim::Term> divisor = b.all_terms();
  if (divisor.empty()) return std::nullopt;
  // Long division, by the term of highest degree.
  const auto lower = [](const Dim::Term& x, const Dim::Term& y) {
    return x.atoms.size() != y.atoms.size() ? x.atoms.size() < y.atoms.size() : x.atoms > y.atoms;
  };
  const Dim::Term leading = std::ranges::max(divisor, lower);
  Dim quotient;
  for (Dim rest = a; rest != 0;) {
    const Dim::Term top = std::ranges::max(rest.all_terms(), lower);
    Dim::Term part{{}, compute(Function::kFloorDiv, top.coefficient, leading.coefficient)};
    if (checked_multiply(part.coefficient, leading.coefficient) != top.coefficient) return std::nullopt;
    if (!std::ranges::includes(top.atoms, leading.atoms)) return std::nullopt;
    std::ranges::set_difference(top.atoms, leading.atoms, std::back_inserter(part.atoms));
    const Dim step = Dim::from_terms({part});
    quotient = quotient + step;
    rest = rest - step * b;
  }
  return quotient;
}

std::strong_ordering compare(const Dim& a, const Dim& b) {
  if (a.constant_ != b.constant_ || a.terms_ == b.terms_) return a.constant_ <=> b.constant_;
  if (!a.terms_ || !b.terms_) return b.is_constant() <=> a.is_constant();
  return *a.terms_ <=> *b.terms_;
}

Dim product(std::span<const Dim> dims) { return std::accumulate(dims.begin(), dims.end(), Dim(1), std::multiplies()); }

bool is_static(std::span<const Dim> dims) { return std::ranges::all_of(dims, &Dim::is_constant); }

Symbols symbols_of(std::span<const Dim> dims) {
  Symbols symbols;
  for (const Dim& dim : dims) Dim::Term::add_symbols(dim, symbols);
  return symbols;
}

Shape evaluate(std::span<const Dim> dims, std::span<const int64_t> sizes) {
  Shape shape;
  for (const Dim& dim : dims) shape.push_back(dim.evaluate(sizes));
  return shape;
}

Dims to_dims(std::span<const int64_t> shape) { return {shape.begin(), shape.end()}; }

std::string to_string(std::span<const Dim> dims, std::span<const std::string> names) {
  std::vector<std::string> parts;
  for (const Dim& dim : dims) parts.push_back(dim.to_string(names));
  return fmt::format("[{}]", fmt::join(parts, ", "));
}

}  // namespace fusible
