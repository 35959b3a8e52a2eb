// Symbolic sizes.
#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/tensor.h"
#include "fusible/error.h"

namespace fusible {

/// A value for each of a graph's symbols.
using Sizes = std::vector<int64_t>;

/// Bounds the symbols and functions in a Dim's formula. Its parts are shared, so it could double at each op.
constexpr int kLongestFormula = 4096;

/// Refuses a Dim whose formula is past a limit.
struct LongFormula : Error {
  using Error::Error;
};

/// An integer polynomial in symbols, which are never negative, and in functions of other Dims.
/// It is kept in a normal form, so `==` proves equality; `!=` does not prove a difference.
class Dim {
 public:
  enum class Function : std::uint8_t { kSymbol, kFloorDiv, kMin, kMax, kBroadcast };
  struct Atom;
  struct Term;

  Dim(int64_t value = 0) : constant_(value) {}  // NOLINT(google-explicit-constructor): sizes mix with integers.
  static Dim symbol(int index);
  static Dim apply(Function function, const Dim& a, const Dim& b);

  bool is_constant() const { return terms_ == nullptr; }
  /// Needs `is_constant()`.
  int64_t value() const;
  std::optional<int> as_symbol() const;
  int64_t evaluate(std::span<const int64_t> sizes) const;

  /// True only where it can be proved.
  bool never_negative() const { return proves_never_negative(kMostCaseSplits); }
  /// The largest integer that provably divides it; 0 for zero.
  int64_t known_divisor() const;

  /// A C expression in s0, s1, ..., or in `names` where given.
  std::string to_string(std::span<const std::string> names = {}) const;

  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a, const Dim& b) { return a + b * -1; }
  /// a / b, where the division provably leaves nothing over.
  friend std::optional<Dim> divide_exactly(const Dim& a, const Dim& b);
  /// An arbitrary total order, for normal forms and keys.
  friend std::strong_ordering compare(const Dim& a, const Dim& b);
  friend bool operator==(const Dim& a, const Dim& b) { return compare(a, b) == 0; }

 private:
  struct Choice;
  static constexpr int kMostCaseSplits = 4;

  static Dim from_terms(std::vector<Term> terms);
  std::vector<Term> all_terms() const;
  int formula_length() const;
  std::optional<Choice> as_choice() const;
  std::optional<Dim> broadcast_with(const Dim& other) const;
  bool proves_never_negative(int case_splits) const;

  int64_t constant_;
  std::shared_ptr<const std::vector<Term>> terms_;
};

/// Rounds down. Dividing by zero gives zero, which suits the sizes of empty tensors.
inline Dim floor_div(const Dim& a, const Dim& b) { return Dim::apply(Dim::Function::kFloorDiv, a, b); }
inline Dim ceil_div(const Dim& a, const Dim& b) { return floor_div(a + b - 1, b); }
inline Dim min(const Dim& a, const Dim& b) { return Dim::apply(Dim::Function::kMin, a, b); }
inline Dim max(const Dim& a, const Dim& b) { return Dim::apply(Dim::Function::kMax, a, b); }
/// The size that a and b broadcast to: b where a is 1, else a.
inline Dim broadcast(const Dim& a, const Dim& b) { return Dim::apply(Dim::Function::kBroadcast, a, b); }

/// The name under which `to_string` prints a function.
std::string_view name_of(Dim::Function function);

using Dims = std::vector<Dim>;

Dim product(std::span<const Dim> dims);
bool is_static(std::span<const Dim> dims);
Shape evaluate(std::span<const Dim> dims, std::span<const int64_t> sizes);
Dims to_dims(std::span<const int64_t> shape);
/// "[s0, 60, 293]".
std::string to_string(std::span<const Dim> dims, std::span<const std::string> names = {});

}  // namespace fusible
