#include <array>
#include <cstring>

#include "ops/ops.h"
#include "passes/canonicalize.h"
#include "passes/lean_constants.h"
#include "passes/node_kinds.h"
#include "passes/simplify.h"
#include "passes/view_chain.h"

namespace fusible {
namespace {

// The one value that all of a tensor's elements have. Of larger constants, only zeros and ones count: some exporters
// write out the bias or the gain that a layer does not have, and others drop a bias of zeros.
std::optional<Scalar> splat_value(const Rewriter& rw, Value value) {
  while (is_view(rw.graph().producer(value).op)) value = rw.input(value);
  const auto* constant = rw.op<ops::Constant>(value);
  if (constant == nullptr || constant->value.count() == 0) return std::nullopt;
  const Tensor& tensor = constant->value;
  const Scalar first = read_element(tensor, 0);
  const std::size_t step = size_of(tensor.dtype);
  const bool is_neutral = is_float(tensor.dtype) && (to_double(first) == 0 || to_double(first) == 1) &&
                          std::memcmp(tensor.data, tensor.as<char>() + step, tensor.bytes() - step) == 0;
  return tensor.count() == 1 || is_neutral ? std::optional(first) : std::nullopt;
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
  if (splats.empty() || (tensors.empty() && map->program.reduces_rows())) return std::nullopt;
  if (tensors.empty()) return add_splat(rw, ops::evaluate_program(map->program, splats)[0], rw.type(root));
  program.add_output(program.inline_call(map->program, arguments)[0]);
  return rw.add(ops::Map{program.keep_outputs(std::array{0})}, tensors);
}

// A map that gives one of its inputs back -> that input.
std::optional<Value> drop_identity(Rewriter& rw, Value root) {
  const auto* map = rw.op<ops::Map>(root);
  if (map == nullptr) return std::nullopt;
  const Instruction& last = map->program.instructions()[map->program.outputs()[0]];
  return last.opcode == Opcode::kInput ? std::optional(rw.input(root, last.input_index())) : std::nullopt;
}

// x + 0 -> x and x - 0 -> x; x * 1 -> x and x / 1 -> x. Exact, but that -0 + 0 stays -0.
template <Opcode Commuting, Opcode Inverse, int Neutral>
std::optional<Value> drop_neutral(Rewriter& rw, Value root) {
  const auto* map = rw.op<ops::Map>(root);
  if (map == nullptr) return std::nullopt;
  const auto& code = map->program.instructions();
  const Instruction& last = code[map->program.outputs()[0]];
  if (last.opcode != Commuting && last.opcode != Inverse) return std::nullopt;
  for (int side = last.opcode == Commuting ? 0 : 1; side < 2; ++side) {
    const Instruction& other = code[last.operands[side]];
    const Instruction& kept = code[last.operands[1 - side]];
    std::optional<Scalar> number;
    if (other.opcode == Opcode::kConstant) number = other.literal;
    if (other.opcode == Opcode::kInput) number = splat_value(rw, rw.input(root, other.input_index()));
    if (number && to_double(*number) == Neutral && kept.opcode == Opcode::kInput)
      return rw.input(root, kept.input_index());
  }
  return std::nullopt;
}

// row_sum(x) and row_max(x) -> x, where a row has one element. Exact.
std::optional<Value> drop_unit_rows(Rewriter& rw, Value root) {
  const Node& node = rw.graph().producer(root);
  if (!reduces_rows(node.op) || rw.type(node.inputs[0]).shape.back() != 1) return std::nullopt;
  Program program;
  std::vector<int> moved;
  for (Instruction instruction : program_of(node.op)->instructions()) {
    for (int& operand : instruction.operands) operand = moved[operand];
    moved.push_back(is_row_reduction(instruction.opcode) ? instruction.operands[0] : program.add(instruction));
  }
  program.add_output(moved[program_of(node.op)->outputs()[0]]);
  return rw.add(ops::Map{program.pruned()}, node.inputs);
}

// cast(cast(x)) -> x, also with layouts between them. From float32 through a 16-bit float, this skips a rounding.
std::optional<Value> drop_round_trip(Rewriter& rw, Value root) {
  if (!is_unary(rw.graph().producer(root), Opcode::kCast)) return std::nullopt;
  const ViewChain chain = ViewChain{rw.input(root)}.unwrapped(rw.graph(), is_view);
  if (!is_unary(rw.graph().producer(chain.base), Opcode::kCast)) return std::nullopt;
  // In a 16-bit model, a result that has to be stored stays narrow. If it need not be, the casts meet in one program.
  if (rw.type(chain.base).dtype == find_half_type(rw.graph())) return std::nullopt;
  Program both;
  const int x = both.input(0, rw.type(rw.input(chain.base)).dtype);
  both.add_output(both.cast(both.cast(x, rw.type(chain.base).dtype), rw.type(root).dtype));
  if (!simplify(both, {.keeps_roundings = rw.keeps_roundings()}).is_identity()) return std::nullopt;
  return chain.apply(rw, rw.input(chain.base));
}

constexpr std::array kRules{
    Rule{"reduces rows of one element", drop_unit_rows},
    Rule{"undoes the cast before it", drop_round_trip},
    Rule{"changes no value", drop_identity},
    Rule{"added a tensor of zeros", drop_neutral<Opcode::kAdd, Opcode::kSubtract, 0>},
    Rule{"multiplied by a tensor of ones", drop_neutral<Opcode::kMultiply, Opcode::kDivide, 1>},
    Rule{"computed at build time, or folded into its neighbours", inline_splats},
};

}  // namespace

Value add_splat(Rewriter& rw, Scalar value, const TensorType& type) {
  const Tensor scalar = Tensor::allocate(type.dtype, Shape(type.rank(), 1));
  write_element(scalar, 0, value);
  return rw.add(ops::Expand{type.shape}, {rw.add(ops::Constant{"", scalar}, {})});
}

std::optional<Value> with_splat_states(Rewriter& rw, const Node& old) {
  const auto* recurrence = old.op.as<ops::Recurrence>();
  if (recurrence == nullptr) return std::nullopt;
  Node node = old;
  for (Value& input : node.inputs) input = rw.moved(input);
  for (Value& state : std::span(node.inputs).subspan(ops::Recurrence::kFirstState, recurrence->states)) {
    if (const auto splat = splat_value(rw, state)) state = add_splat(rw, *splat, TensorType(rw.type(state)));
  }
  return rw.add(std::move(node));
}

std::span<const Rule> map_rules() { return kRules; }

}  // namespace fusible
