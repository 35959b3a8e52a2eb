// Rules that move a map next to the product or the row reduction that it follows, so that the two can share a kernel.
// All of them are exact.
#include <array>

#include "ops/ops.h"
#include "passes/canonicalize.h"
#include "passes/node_kinds.h"
#include "passes/view_chain.h"

namespace fusible {
namespace {

// Each merge copies the programs, so a long chain of maps would take quadratic time.
constexpr std::size_t kLongestMergedProgram = 256;
// Each layout is a level of recursion. Exporters write a handful.
constexpr int64_t kMostLayouts = 32;

// map(view(p), y) -> view(map(p, inverse view(y))), for the input that follows the latest anchor.
std::optional<Value> sink_view(Rewriter& rw, Value root) {
  const auto* map = rw.op<ops::Map>(root);
  if (map == nullptr) return std::nullopt;
  std::vector<Value> inputs = rw.graph().producer(root).inputs;
  const auto count_layouts = [&](Value value) {
    int64_t count = 0;
    for (; count <= kMostLayouts && is_invertible(rw.graph().producer(value).op); ++count) value = rw.input(value);
    return count;
  };
  // Of inputs with one anchor the nearest leads, so each use of the rule brings the map nearer.
  const Value leader = std::ranges::max(
      inputs, {}, [&](Value input) { return std::pair(rw.latest_anchor(input), -count_layouts(input)); });
  const Op view = rw.graph().producer(leader).op;
  if (rw.latest_anchor(leader) < 0 || !is_invertible(view) || count_layouts(leader) > kMostLayouts) return std::nullopt;
  const Value base = rw.input(leader);
  // A widening cast stays with the norm over each head that it is for, so that the product's result stays narrow.
  const bool widens = is_unary(rw.graph().producer(root), Opcode::kCast) && is_half(rw.type(leader).dtype) &&
                      rw.type(root).dtype == DType::kF32;
  if ((widens || map->program.reduces_rows()) && !keeps_rows(view, rw.type(base))) return std::nullopt;
  const auto* transpose = view.as<ops::Transpose>();
  const Op inverse = transpose != nullptr ? Op(ops::Transpose{ops::inverse_order(transpose->perm)})
                                          : ops::Reshape{rw.type(base).shape};
  for (Value& input : inputs) input = input == leader ? base : rw.add(inverse, {input});
  return rw.add(view, {rw.add(*map, inputs)});
}

// map(reduce(x), reduce(y), z) -> reduce(x, y, z), where x and y have one shape.
std::optional<Value> join_reductions(Rewriter& rw, Value root) {
  const auto* map = rw.op<ops::Map>(root);
  if (map == nullptr || map->program.reduces_rows()) return std::nullopt;
  const std::vector<Value> inputs = rw.graph().producer(root).inputs;
  const auto can_join = [&](Value input) {
    const auto* reduce = rw.op<ops::Reduce>(input);
    return reduce != nullptr && rw.is_constant(input) == rw.is_constant(root) &&
           reduce->program.instructions().size() < kLongestMergedProgram;
  };
  const auto first = std::ranges::find_if(inputs, can_join);
  if (first == inputs.end()) return std::nullopt;
  Program program;
  std::vector<Value> tensors{rw.input(*first)};
  const auto read = [&](Value tensor) {
    const auto index = std::ranges::find(tensors, tensor) - tensors.begin();
    if (index == std::ssize(tensors)) tensors.push_back(tensor);
    return program.input(static_cast<int>(index), rw.type(tensor).dtype);
  };
  std::vector<int> arguments;
  for (const Value input : inputs) {
    if (!can_join(input) || rw.type(rw.input(input)).shape != rw.type(tensors[0]).shape) {
      arguments.push_back(read(input));
      continue;
    }
    std::vector<int> operands;
    for (const Value operand : rw.graph().producer(input).inputs) operands.push_back(read(operand));
    arguments.push_back(program.inline_call(rw.op<ops::Reduce>(input)->program, operands)[0]);
    rw.absorb(input);
  }
  program.add_output(program.inline_call(map->program, arguments)[0]);
  return rw.add(ops::Reduce{std::move(program)}, tensors);
}

// expand(reduce(x)) -> map(x), where the expand gives each row its own result again. There may be layouts between them.
std::optional<Value> spread_reduction(Rewriter& rw, Value root) {
  if (rw.op<ops::Expand>(root) == nullptr) return std::nullopt;
  const Value small = rw.input(root);
  const Value column = ViewChain{small}.unwrapped(rw.graph(), is_invertible).base;
  const auto* reduce = rw.op<ops::Reduce>(column);
  if (reduce == nullptr || rw.is_constant(column)) return std::nullopt;
  const Dims sizes = rw.type(small).shape;
  const Dims shape = rw.type(root).shape;
  const Dims domain = rw.type(rw.input(column)).shape;
  // The axes that stay come first, and those that are expanded make up a row.
  std::vector<int64_t> order = first_integers(std::ssize(shape));
  const auto expanded = std::ranges::stable_partition(order, [&](int64_t axis) { return sizes[axis] == shape[axis]; });
  Dim row = 1;
  for (const int64_t axis : expanded) row = sizes[axis] == 1 ? row * shape[axis] : -1;
  const auto view = ViewChain{small}.unwrapped(rw.graph(), is_invertible).view(rw.graph());
  if (row != domain.back() || !view || merge_axes(view->axes) != merge_axes(View::dense(rw.type(column).shape).axes)) {
    return std::nullopt;
  }
  std::vector<Value> inputs = rw.graph().producer(column).inputs;
  for (Value& input : inputs) input = rw.add(ops::Expand{domain}, {input});
  rw.absorb(column);
  Dims ordered;
  for (const int64_t axis : order) ordered.push_back(shape[axis]);
  const Value rows = rw.add(ops::Reshape{ordered}, {rw.add(ops::Map{reduce->program}, inputs)});
  return rw.add(ops::Transpose{ops::inverse_order(order)}, {rows});
}

constexpr std::array kRules{
    Rule{"moved before a layout", sink_view},
    Rule{"joined the reduction before it", join_reductions},
    Rule{"joined the reduction before it", spread_reduction},
};

}  // namespace

std::span<const Rule> sink_rules() { return kRules; }

}  // namespace fusible
