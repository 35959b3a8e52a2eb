#include <array>

#include "ops/ops.h"
#include "passes/canonicalize.h"
#include "passes/node_kinds.h"

namespace fusible {
namespace {

// The one value that all of a tensor's elements have.
std::optional<Scalar> splat_value(const Rewriter& rw, Value value) {
  while (is_view(rw.graph().producer(value).op)) value = rw.input(value);
  const auto* constant = rw.op<ops::Constant>(value);
  if (constant == nullptr || constant->value.count() != 1) return std::nullopt;
  return read_element(constant->value, 0);
}

Value add_splat(Rewriter& rw, Scalar value, const TensorType& type) {
  const Tensor scalar = Tensor::allocate(type.dtype, Shape(type.rank(), 1));
  write_element(scalar, 0, value);
  return rw.add(ops::Expand{type.shape}, {rw.add(ops::Constant{"", scalar}, {})});
}

// map(x, splat c) -> map'(x), with c in the program; map(splat, splat) -> splat. A float result is rounded once.
std::optional<Value> inline_splats(Rewriter& rw, Value root) {
  const auto* map = rw.op<ops::Map>(root);
  if (map == nullptr) return std::nullopt;
  Program program;
  std::vector<int> arguments;
  std::vector<Value> tensors;
  std::vector<Scalar> splats;
  for (const Value input : rw.graph().producer(root).inputs) {
    if (const auto splat = splat_value(rw, input)) {
      arguments.push_back(program.constant(*splat, rw.type(input).dtype));
      splats.push_back(*splat);
    } else {
      arguments.push_back(program.input(static_cast<int>(tensors.size()), rw.type(input).dtype));
      tensors.push_back(input);
    }
  }
  if (splats.empty()) return std::nullopt;
  if (tensors.empty()) return add_splat(rw, ops::evaluate_program(map->program, splats)[0], rw.type(root));
  program.add_output(program.inline_call(map->program, arguments)[0]);
  return rw.add(ops::Map{program.keep_outputs(std::array{0})}, tensors);
}

// x + 0 -> x, x - 0 -> x, x * 1 -> x, x / 1 -> x. Exact, but that -0 + 0 stays -0.
std::optional<Value> drop_neutral(Rewriter& rw, Value root) {
  const auto* map = rw.op<ops::Map>(root);
  if (map == nullptr) return std::nullopt;
  const auto& code = map->program.instructions();
  const Instruction& last = code[map->program.outputs()[0]];
  if (last.opcode == Opcode::kInput) return rw.input(root, last.input_index());
  const bool adds = last.opcode == Opcode::kAdd || last.opcode == Opcode::kSubtract;
  const bool commutes = last.opcode == Opcode::kAdd || last.opcode == Opcode::kMultiply;
  if (!adds && !commutes && last.opcode != Opcode::kDivide) return std::nullopt;
  for (int side = commutes ? 0 : 1; side < 2; ++side) {
    const Instruction& neutral = code[last.operands[side]];
    const Instruction& kept = code[last.operands[1 - side]];
    if (neutral.opcode == Opcode::kConstant && to_double(neutral.literal) == (adds ? 0 : 1) &&
        kept.opcode == Opcode::kInput) {
      return rw.input(root, kept.input_index());
    }
  }
  return std::nullopt;
}

constexpr std::array kRules{
    Rule{"changes no value, as when adding zero", drop_neutral},
    Rule{"computed at build time, or changes no value", inline_splats},
};

}  // namespace

std::span<const Rule> map_rules() { return kRules; }

}  // namespace fusible
