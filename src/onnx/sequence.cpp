#include "onnx/sequence.h"

namespace fusible::onnx {

Sequence sequence_of(Builder& b, const std::vector<Value>& elements) {
  const auto stack = [&b, elements] {
    require(!elements.empty(), "the sequence is empty");
    std::vector<Value> parts;
    for (const Value element : elements)
      parts.push_back(b.unsqueeze(b.conform(element, b.shape(elements[0]), "an element of the sequence"), 0));
    return b.concat(parts, 0);
  };
  const auto at = [&b, elements, stack](const Dim& position) {
    return position.is_constant() ? elements.at(position.value()) : unstack(b, stack()).at(position);
  };
  return {std::ssize(elements), at, stack};
}

Sequence unstack(Builder& b, Value stacked) {
  return {b.shape(stacked)[0],
          [&b, stacked](const Dim& position) { return b.squeeze(b.slice(stacked, 0, position, 1), 0); },
          [stacked] { return stacked; }, true};
}

std::vector<Value> elements_of(const Sequence& sequence) {
  require(sequence.length.is_constant() && sequence.length.value() <= kMostNodes,
          "the length of the sequence must be static");
  std::vector<Value> elements;
  for (int64_t i = 0; i < sequence.length.value(); ++i) elements.push_back(sequence.at(i));
  return elements;
}

Value concatenate(Builder& b, const Sequence& sequence, int64_t axis, bool is_new_axis) {
  if (sequence.joined) return *sequence.joined;
  if (sequence.length.is_constant()) {
    std::vector<Value> elements = elements_of(sequence);
    require(!elements.empty(), "the sequence is empty");
    axis = normalize_axis(axis, b.rank(elements[0]) + (is_new_axis ? 1 : 0));
    for (Value& element : elements) {
      require(b.rank(element) >= axis, "the elements differ in rank");
      if (is_new_axis) element = b.unsqueeze(element, axis);
    }
    return b.concat(elements, axis);
  }
  const Value stacked = sequence.stack();
  axis = normalize_axis(axis, b.rank(stacked) - (is_new_axis ? 0 : 1));
  const Value moved = b.move_axis(stacked, 0, axis);
  if (is_new_axis) return moved;
  Dims shape = b.shape(moved);
  shape[axis + 1] = shape[axis] * shape[axis + 1];
  shape.erase(shape.begin() + axis);
  return b.reshape(moved, shape);
}

}  // namespace fusible::onnx
