#include "passes/causal.h"

#include "ops/ops.h"
#include "passes/idioms.h"
#include "passes/positions.h"
#include "passes/ranges.h"
#include "passes/simplify.h"

namespace fusible {
namespace {

// A value that is `visible` where j <= i + offset, and `masked` elsewhere.
struct Triangle {
  Dim offset;
  Scalar visible, masked;
};

// A view of a constant matrix, which is the same for all heads.
std::optional<Triangle> as_constant_triangle(const Graph& graph, const ViewChain& input) {
  const auto* constant = graph.producer(input.base).op.as<ops::Constant>();
  const auto view = constant != nullptr ? input.view(graph) : std::nullopt;
  if (!view || single_stride(merge_axes(std::span(view->axes).first(view->rank() - 2))) != 0) return std::nullopt;
  const Dim pitch = single_stride(view->axes.end()[-2]).value_or(0);
  const int64_t columns = pitch.is_constant() ? pitch.value() : 0;
  const auto first_row = columns > 0 ? divide_exactly(view->offset, columns) : std::nullopt;
  const Tensor& matrix = constant->value;
  if (!first_row || single_stride(view->axes.back()) != 1 || matrix.count() < columns) return std::nullopt;
  const Scalar visible = read_element(matrix, 0);
  const Scalar masked = read_element(matrix, columns - 1);
  if (visible == masked) return std::nullopt;
  int64_t offset = 0;
  while (offset + 1 < columns && read_element(matrix, offset + 1) == visible) ++offset;
  for (int64_t i = 0, count = matrix.count(); i < count; ++i) {
    if (read_element(matrix, i) != (i % columns <= i / columns + offset ? visible : masked)) return std::nullopt;
  }
  return Triangle{*first_row + offset, visible, masked};
}

std::optional<Triangle> as_comparison(Term term, std::span<const std::optional<Position>> positions) {
  if (!term.is(Opcode::kLess) && !term.is(Opcode::kLessOrEqual)) return std::nullopt;
  const std::optional<Position>& left = positions[term[0].number()];
  const std::optional<Position>& right = positions[term[1].number()];
  if (!left || !right) return std::nullopt;
  auto [constant, steps] = *left - *right;
  const Dim key = steps.back();
  steps.pop_back();
  steps.back() = steps.back() + key;
  if (!Position{0, steps}.is_uniform()) return std::nullopt;
  // The comparison holds where key * (j - i) + constant <= 0.
  if (term.is(Opcode::kLess)) constant = constant + 1;
  if (key == 1) return Triangle{0 - constant, int64_t{1}, int64_t{0}};
  return key == -1 ? std::optional(Triangle{constant - 1, int64_t{0}, int64_t{1}}) : std::nullopt;
}

Program with_constant(const Program& program, int replaced, Scalar value) {
  Program result;
  std::vector<int> moved;
  for (Instruction instruction : program.instructions()) {
    for (int& operand : instruction.operands) operand = moved[operand];
    moved.push_back(std::ssize(moved) == replaced ? result.constant(value, instruction.dtype)
                                                  : result.add(std::move(instruction)));
  }
  result.add_output(moved[program.outputs()[0]]);
  return simplify(result, {.keeps_roundings = true, .merges_scales = true});
}

}  // namespace

std::optional<Dim> remove_causal_mask(const Graph& graph, Program& score, std::span<const ViewChain> inputs, int sum,
                                      const Dims& shape) {
  // A fill such as the lowest float32 masks as -infinity does, if each row has a score that is far above it.
  constexpr double kLargestSum = 1e20;
  constexpr double kHighestFill = -1e30;
  constexpr double kLargestFloat = std::numeric_limits<float>::max();
  std::vector<Interval> bounds(inputs.size(), {Interval{}.low, kLargestFloat});
  bounds[sum] = {-kLargestSum, kLargestSum};
  const auto positions = find_positions(graph, score, inputs, shape);
  for (int i = 0; i < std::ssize(score.instructions()); ++i) {
    const Term term(score, i);
    const auto triangle = term.is(Opcode::kInput) ? as_constant_triangle(graph, inputs[term.get().input_index()])
                                                  : as_comparison(term, positions);
    if (!triangle) continue;
    const double fill = bound_program(with_constant(score, i, triangle->masked), bounds)[0].high;
    Program visible = with_constant(score, i, triangle->visible);
    const bool is_outweighed = fill <= kHighestFill && triangle->offset.never_negative() &&
                               bound_program(visible, bounds)[0].low > kHighestFill / 2;
    if (fill != Interval{}.low && !is_outweighed) continue;
    score = std::move(visible);
    return triangle->offset;
  }
  return std::nullopt;
}

}  // namespace fusible
