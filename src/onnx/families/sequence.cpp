// Sequences of tensors, as exporters use them to spell lists, unbind, chunk and split.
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

Sequence listed(const Values& pieces) {
  return {std::ssize(pieces), [pieces](const Dim& position) {
            require(position.is_constant(), "the input 'position' must follow from constants and static sizes");
            return pieces[position.value()];
          }};
}

Values elements_of(const Call& call) {
  const Sequence& sequence = call.scope.find_sequence(call.node.inputs.empty() ? "" : call.node.inputs[0]);
  require(sequence.length.is_constant() && sequence.length.value() <= kMostNodes,
          "the length of the sequence must be static");
  Values elements;
  for (int64_t i = 0; i < sequence.length.value(); ++i) elements.push_back(sequence.at(i));
  return elements;
}

Sequence pieces_of(const Call& call) {
  Builder& b = call.builder;
  const Value x = call.input(0);
  const int64_t axis = normalize_axis(call.integer("axis", 0), b.rank(x));
  if (!call.optional_input(1)) return equal_pieces(b, x, axis, 1, call.integer("keepdims", 1) != 0);
  const Dims sizes = call.size_input(1, "split");
  return b.rank(call.input(1)) == 0 ? equal_pieces(b, x, axis, sizes[0], true) : listed(b.split(x, axis, sizes));
}

Lowering giving(Sequence (*make)(const Call&)) {
  return [=](const Call& call) -> Values {
    require(call.node.outputs.size() == 1, "needs 1 output, got {}", call.node.outputs.size());
    call.scope.define(call.node.outputs[0], make(call));
    return {kDefinedInScope};
  };
}

// From 0 to `last`, which it is by default.
int64_t position_in(const Call& call, std::size_t input, const Values& elements, int64_t last) {
  const int64_t given = call.optional_input(input) ? call.static_number(input, "position") : last;
  const int64_t position = given < 0 ? given + std::ssize(elements) : given;
  require(0 <= position && position <= last, "position {} is outside a sequence of {}", given, elements.size());
  return position;
}

Sequence insert(const Call& call) {
  Values elements = elements_of(call);
  elements.insert(elements.begin() + position_in(call, 2, elements, std::ssize(elements)), call.input(1));
  return listed(elements);
}

Sequence erase(const Call& call) {
  Values elements = elements_of(call);
  elements.erase(elements.begin() + position_in(call, 1, elements, std::ssize(elements) - 1));
  return listed(elements);
}

Values length(const Call& call) {
  require(!call.node.inputs.empty(), "input 0 is missing");
  return {call.builder.size(call.scope.find_sequence(call.node.inputs[0]).length)};
}

Values concatenate(const Call& call) {
  Builder& b = call.builder;
  require(!call.node.inputs.empty(), "input 0 is missing");
  if (const auto joined = call.scope.find_sequence(call.node.inputs[0]).joined) return {*joined};
  Values elements = elements_of(call);
  require(!elements.empty(), "the sequence is empty");
  const bool stacks = call.flag("new_axis");
  const int64_t axis = normalize_axis(call.attribute<int64_t>("axis"), b.rank(elements[0]) + (stacks ? 1 : 0));
  for (Value& element : elements) {
    require(b.rank(element) >= axis, "the elements differ in rank");
    if (stacks) element = b.unsqueeze(element, axis);
  }
  return {b.concat(elements, axis)};
}

Values sequence_at(const Call& call) {
  const Dim given = call.known_number(1, "position");
  const auto& [length, at, joined] = call.scope.find_sequence(call.node.inputs[0]);
  const Dim position = from_start(given, length);
  call.builder.require_size(max(max(0 - position, position + 1 - length), 0), 0,
                            "the distance by which the position lies outside the sequence");
  return {at(position)};
}

}  // namespace

OpTable sequence_ops() {
  return {
      {"ConcatFromSequence", concatenate},
      {"SequenceAt", sequence_at},
      {"SequenceConstruct", giving([](const Call& call) { return listed(call.inputs()); })},
      {"SequenceEmpty", giving([](const Call&) { return listed({}); })},
      {"SequenceErase", giving(erase)},
      {"SequenceInsert", giving(insert)},
      {"SequenceLength", length},
      {"SplitToSequence", giving(pieces_of)},
  };
}

}  // namespace fusible::onnx
