// Sequences of tensors, as far as PyTorch's dynamo exporter uses them to spell unbind, chunk and split.
#include "onnx/call.h"

namespace fusible::onnx {
namespace {

// The last piece may be shorter.
Sequence equal_pieces(Builder& b, Value x, int64_t axis, const Dim& size, bool keeps_axis) {
  require(!size.is_constant() || size.value() > 0, "the size of a piece must be positive");
  const Dim total = b.shape(x)[axis];
  return {ceil_div(total, size), [=, &b](const Dim& position) {
            const Dim start = position * size;
            if (!keeps_axis) return b.squeeze(b.slice(x, axis, start, 1), axis);
            return b.slice(x, axis, start, min(size, total - start));
          }};
}

Sequence given_pieces(Builder& b, Value x, int64_t axis, const Dims& sizes) {
  return {std::ssize(sizes), [pieces = b.split(x, axis, sizes)](const Dim& position) {
            require(position.is_constant(), "the input 'position' cannot depend on a dynamic size");
            return pieces[position.value()];
          }};
}

Sequence pieces_of(const Call& call) {
  Builder& b = call.builder;
  const Value x = call.input(0);
  const int64_t axis = normalize_axis(call.integer("axis", 0), b.rank(x));
  if (!call.optional_input(1)) return equal_pieces(b, x, axis, 1, call.integer("keepdims", 1) != 0);
  const Dims sizes = call.known_input(1, "split");
  return b.rank(call.input(1)) == 0 ? equal_pieces(b, x, axis, sizes[0], true) : given_pieces(b, x, axis, sizes);
}

Values split_to_sequence(const Call& call) {
  require(call.node.outputs.size() == 1, "needs 1 output, got {}", call.node.outputs.size());
  call.scope.define(call.node.outputs[0], pieces_of(call));
  return {};
}

Values sequence_at(const Call& call) {
  const Dim given = call.known_number(1, "position");
  const auto& [length, at] = call.scope.find_sequence(call.node.inputs[0]);
  const Dim position = from_start(given, length);
  call.builder.require_size(max(max(0 - position, position + 1 - length), 0), 0,
                            "the distance by which the position lies outside the sequence");
  return {at(position)};
}

}  // namespace

OpTable sequence_ops() { return {{"SequenceAt", sequence_at}, {"SplitToSequence", split_to_sequence}}; }

}  // namespace fusible::onnx
