// Sequences of tensors. They exist only during the import, which turns each use of one into nodes.
#pragma once

#include "ops/builder.h"

namespace fusible::onnx {

struct Sequence {
  Dim length;
  std::function<Value(const Dim& position)> at{};
  /// All elements along a new first axis. It requires them to have one shape.
  std::function<Value()> stack{};
  /// Whether that costs nothing.
  bool is_stacked = false;
  /// For one that a loop has made and that is only concatenated: the result of that. It has no other member.
  std::optional<Value> joined{};
};

Sequence sequence_of(Builder& b, const std::vector<Value>& elements);
/// The inverse of `Sequence::stack`.
Sequence unstack(Builder& b, Value stacked);
/// For a static length.
std::vector<Value> elements_of(const Sequence& sequence);

/// As ConcatFromSequence. The axis may be negative.
Value concatenate(Builder& b, const Sequence& sequence, int64_t axis, bool is_new_axis);

}  // namespace fusible::onnx
