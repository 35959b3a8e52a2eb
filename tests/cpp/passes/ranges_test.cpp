#include "passes/ranges.h"

#include <cmath>

#include "ops/map.h"
#include "passes/text_form.h"
#include "property.h"

namespace fusible {
namespace {

// Each instruction is an output.
Program draw_program() {
  using enum Opcode;
  Program program;
  std::vector values{program.input(0, DType::kF64), program.input(1, DType::kF64),
                     program.constant(static_cast<double>(draw(-8, 8)) / 4, DType::kF64)};
  for (int64_t count = draw(1, 6); count > 0; --count) {
    const auto opcode = static_cast<Opcode>(draw(static_cast<int>(kAdd), static_cast<int>(kLerp)));
    std::vector<int> operands(arity_of(opcode));
    for (int& operand : operands) operand = *rc::gen::elementOf(values);
    values.push_back(program.apply(opcode, operands));
  }
  for (const int value : values) program.add_output(value);
  return program;
}

TEST(Ranges, HoldEveryValueOfAProgram) {
  expect_always([] {
    const Program program = draw_program();
    std::vector<Scalar> points;
    std::vector<Interval> around;
    for (int i = 0; i < 2; ++i) {
      const double point = static_cast<double>(draw(-12, 12)) / 4;
      points.emplace_back(point);
      const Interval near{point - static_cast<double>(draw(0, 2)), point + static_cast<double>(draw(0, 2))};
      around.push_back(draw(0, 5) == 0 ? Interval{} : near);
    }
    const std::vector<Interval> bounds = bound_program(program, around);
    for (int i = 0; const Scalar result : ops::evaluate_program(program, points)) {
      const auto [low, high] = bounds[i++];
      const double value = to_double(result);
      const double rounding = std::isinf(value) ? 0 : 1e-9 * (1 + std::abs(value));
      RC_ASSERT(std::isnan(value) || (low <= value + rounding && value - rounding <= high));
    }
  });
}

TEST(Ranges, FollowWeightsThroughLayoutsAndMaps) {
  const Graph graph = graph_of(R"(
    %x = input() type=f32[8, 8]
    %w = constant() name="w" value=#2
    %turned = transpose(%w) perm=[1, 0]
    %gate = map(%x) TANH
    %sum = map(%gate, %turned) ADD
    %joined = concat(%gate, %sum) axis=0
    %raw = map(%gate, %x) TIMES
    inputs("x" %x) outputs("joined" %joined, "raw" %raw))");
  Ranges ranges(graph);
  EXPECT_EQ(ranges.of(graph.outputs[0].value), (Interval{-4, 4}));
  EXPECT_EQ(ranges.of(graph.outputs[1].value), Interval{});
}

}  // namespace
}  // namespace fusible
