// Ops whose results depend on the order of elements, so that no tile program can give them.
#pragma once

#include "ir/op.h"

namespace fusible::ops {

/// How an earlier value and a later one become one. Each is associative. The least and greatest keep a NaN.
enum class Combine : std::uint8_t { kReplace, kAdd, kMultiply, kMin, kMax, kLogAddExp };

std::string_view name_of(Combine combine);
/// Refuses any other name.
Combine find_combine(std::string_view name);

/// Lists a Combine among an op's attributes, by its name.
void visit_combine(auto&& visit, Combine& combine) {
  std::string name(name_of(combine));
  visit("combine", name);
  combine = find_combine(name);
}

/// Combines each element with all before it along the last axis, as in a cumulative sum.
struct Accumulate {
  static constexpr std::string_view kName = "accumulate";
  Combine combine = Combine::kAdd;
  void attributes(auto&& visit) { visit_combine(visit, combine); }
  TensorType infer(Operands& in) const;
  void evaluate(const Evaluation& e) const;
};

/// The int64 positions of the first `count` elements along the last axis, if it were sorted. Equal elements keep their
/// order, and NaN is greater than any number.
struct Sort {
  static constexpr std::string_view kName = "sort";
  Dim count;
  bool descending = false;
  void attributes(auto&& visit) {
    visit("count", count);
    visit("descending", descending);
  }
  TensorType infer(Operands& in) const;
  void evaluate(const Evaluation& e) const;
};

/// Inputs: data[rows, width], positions i64[n] and updates[n, width]. Each row of updates in turn is combined into the
/// data's row at its position, which must be from 0 to rows - 1.
struct Scatter {
  static constexpr std::string_view kName = "scatter";
  enum InputIndex : std::uint8_t { kData, kPositions, kUpdates };
  Combine combine = Combine::kReplace;
  void attributes(auto&& visit) { visit_combine(visit, combine); }
  TensorType infer(Operands& in) const;
  void evaluate(const Evaluation& e) const;
};

}  // namespace fusible::ops
