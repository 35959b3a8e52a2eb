// Sequences of tensors, as exporters use them to spell lists, unbind, chunk and split.
#include "onnx/call.h"

namespace fusible::onnx {
namespace {

// The last piece may be shorter.
Sequence equal_pieces(Builder& b, Value x, int64_t axis, const Dim& size) {
  require(!size.is_constant() || size.value() > 0, "the size of a piece must be positive");
  const Dim total = b.shape(x)[axis];
  const Dim count = ceil_div(total, size);
  const auto stack = [=, &b] {
    b.require_size(total, count * size, "the size of an axis whose pieces must be equal");
    Dims shape = b.shape(x);
    shape[axis] = size;
    shape.insert(shape.begin() + axis, count);
    return b.move_axis(b.reshape(x, shape), axis, 0);
  };
  if (count * size == total) return unstack(b, stack());
  return {
      count,
      [=, &b](const Dim& position) { return b.slice(x, axis, position * size, min(size, total - position * size)); },
      stack};
}

Sequence pieces_of(const Call& call) {
  Builder& b = call.builder;
  const Value x = call.input(0);
  const int64_t axis = normalize_axis(call.integer("axis", 0), b.rank(x));
  const Dims sizes = call.optional_input(1) ? call.size_input(1, "split") : Dims{1};
  if (call.optional_input(1) && b.rank(call.input(1)) > 0) return sequence_of(b, b.split(x, axis, sizes));
  // ONNX ignores keepdims beside a size. ONNX Runtime does not, and PyTorch exports unbind that way.
  if (sizes[0] == 1 && call.integer("keepdims", 1) == 0) return unstack(b, b.move_axis(x, axis, 0));
  return equal_pieces(b, x, axis, sizes[0]);
}

Lowering giving(Sequence (*make)(const Call&)) {
  return [=](const Call& call) -> Values {
    require(call.node.outputs.size() == 1, "needs 1 output, got {}", call.node.outputs.size());
    return call.give({make(call)});
  };
}

const Sequence& sequence_input(const Call& call) {
  require(!call.node.inputs.empty(), "input 0 is missing");
  return call.scope.find_sequence(call.node.inputs[0]);
}

// From 0 to `last`, which it is by default.
Dim position_in(const Call& call, std::size_t input, const Dim& last) {
  const Dim position =
      call.optional_input(input) ? from_start(call.known_number(input, "position"), sequence_input(call).length) : last;
  call.builder.require_size(max(max(0 - position, position - last), 0), 0,
                            "the distance by which the position lies outside the sequence");
  return position;
}

// Puts `added` in the place of `removed` elements.
Sequence splice(Builder& b, const Sequence& sequence, const Dim& position, int64_t removed, const Values& added) {
  if (sequence.length.is_constant() && position.is_constant()) {
    Values elements = elements_of(sequence);
    const auto place = elements.begin() + position.value();
    elements.insert(elements.erase(place, place + removed), added.begin(), added.end());
    return sequence_of(b, elements);
  }
  const Value all = sequence.stack();
  const Dims shape(b.shape(all).begin() + 1, b.shape(all).end());
  Values parts{b.slice(all, 0, 0, position)};
  for (const Value element : added)
    parts.push_back(b.unsqueeze(b.conform(element, shape, "an element of the sequence"), 0));
  if (const Dim rest = sequence.length - position - removed; rest != 0)
    parts.push_back(b.slice(all, 0, position + removed, rest));
  return unstack(b, b.concat(parts, 0));
}

Sequence insert(const Call& call) {
  const Sequence& sequence = sequence_input(call);
  return splice(call.builder, sequence, position_in(call, 2, sequence.length), 0, {call.input(1)});
}

Sequence erase(const Call& call) {
  const Sequence& sequence = sequence_input(call);
  return splice(call.builder, sequence, position_in(call, 1, sequence.length - 1), 1, {});
}

Values length(const Call& call) { return {call.builder.size(sequence_input(call).length)}; }

Values join(const Call& call) {
  return {concatenate(call.builder, sequence_input(call), call.attribute<int64_t>("axis"), call.flag("new_axis"))};
}

Values sequence_at(const Call& call) {
  Builder& b = call.builder;
  // The host need not know the position then, and a loop over the elements can become a recurrence.
  if (!b.known_integers(call.input(1)) && sequence_input(call).is_stacked)
    return {b.gather(sequence_input(call).stack(), b.reshape(call.input(1), {}), 0)};
  return {sequence_input(call).at(position_in(call, 1, sequence_input(call).length - 1))};
}

}  // namespace

OpTable sequence_ops() {
  return {
      {"ConcatFromSequence", join},
      {"SequenceAt", sequence_at},
      {"SequenceConstruct", giving([](const Call& call) { return sequence_of(call.builder, call.inputs()); })},
      {"SequenceEmpty", giving([](const Call& call) { return sequence_of(call.builder, {}); })},
      {"SequenceErase", giving(erase)},
      {"SequenceInsert", giving(insert)},
      {"SequenceLength", length},
      {"SplitToSequence", giving(pieces_of)},
  };
}

}  // namespace fusible::onnx
