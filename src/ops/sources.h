// Ops without inputs.
#pragma once

#include "ir/op.h"

namespace fusible::ops {

struct Input {
  static constexpr std::string_view kName = "input";
  TensorType type;
  void attributes(auto&& visit) { visit("type", type); }
  TensorType infer(Operands& in) const;
  /// The caller supplies its value.
  void evaluate(const Evaluation& /*unused*/) const {}
};

/// A source tensor on the host, often mapped from a file and not aligned. What a graph computes from constants alone
/// stays a recipe, and is evaluated once when an engine is loaded.
struct Constant {
  static constexpr std::string_view kName = "constant";
  /// The weight's name in the model, if it has one.
  std::string name;
  Tensor value;
  void attributes(auto&& visit) {
    visit("name", name);
    visit("value", value);
  }
  TensorType infer(Operands& in) const;
  void evaluate(const Evaluation& e) const;
};

/// An int64 vector of symbolic sizes, for where a shape is used as data.
struct SizeList {
  static constexpr std::string_view kName = "size_list";
  Dims values;
  void attributes(auto&& visit) { visit("values", values); }
  TensorType infer(Operands& in) const;
  void evaluate(const Evaluation& e) const;
};

/// The int64 vector 0, 1, ..., count - 1.
struct Iota {
  static constexpr std::string_view kName = "iota";
  Dim count;
  void attributes(auto&& visit) { visit("count", count); }
  TensorType infer(Operands& in) const;
  void evaluate(const Evaluation& e) const;
};

}  // namespace fusible::ops
