#include "passes/simplify.h"

#include <gmock/gmock.h>

#include <cmath>
#include <functional>

#include "ir/attributes.h"
#include "ops/formulas.h"
#include "ops/map.h"
#include "passes/ranges.h"
#include "property.h"

namespace fusible {
namespace {

using Formula = std::function<Expr(Expr, Expr)>;

Program program_of(const Formula& formula, DType dtype = DType::kF32) {
  Program program;
  const Expr result = formula({program, program.input(0, dtype)}, {program, program.input(1, dtype)});
  return Expr::finish({&result, 1});
}

std::string text_of(const Program& program) {
  TextWriter writer;
  writer.write(program);
  return writer.text;
}

std::string canonical(const Formula& formula, SimplifyOptions options = {}, DType dtype = DType::kF32) {
  options.columns = 6;
  Program program = simplify(program_of(formula, dtype), options);
  order_program(program, std::array<InputKey, 2>{{{0, 0}, {1, 1}}}, 2);
  return text_of(program);
}

#define FORMULA(expression) []([[maybe_unused]] Expr x, [[maybe_unused]] Expr y) { return expression; }

TEST(Simplify, DropsIdentitiesAndFoldsConstants) {
  EXPECT_EQ(canonical(FORMULA((0 + x) * 1 - -(-y) / (x.constant(3.0) - 2))), canonical(FORMULA(x - y)));
  EXPECT_NE(canonical(FORMULA(0 - x)), canonical(FORMULA(x)));
}

TEST(Simplify, OrdersOperandsThatCommute) {
  EXPECT_EQ(canonical(FORMULA(2 * (y + tanh(x)))), canonical(FORMULA((tanh(x) + y) * 2)));
  EXPECT_NE(canonical(FORMULA(x - y)), canonical(FORMULA(y - x)));
}

TEST(Simplify, MultipliesInPlaceOfDividingOnlyWhereThatIsExactOrAllowed) {
  EXPECT_EQ(canonical(FORMULA(x / 8)), canonical(FORMULA(x * 0.125)));
  EXPECT_THAT(canonical(FORMULA(x / 3)), testing::HasSubstr("divide"));
  EXPECT_EQ(canonical(FORMULA(x / 3 * 6), {.merges_scales = true}), canonical(FORMULA(x * 2)));
}

TEST(Simplify, SkipsARoundingUnlessItIsAskedForOrQuantized) {
  const Formula rounded = FORMULA(tanh(x.cast(DType::kF16)).cast(DType::kF32));
  EXPECT_EQ(canonical(rounded), canonical(FORMULA(tanh(x))));
  EXPECT_THAT(canonical(rounded, {.keeps_roundings = true}), testing::HasSubstr("cast f16"));
  EXPECT_THAT(canonical(FORMULA(ceil(x.cast(DType::kF16)).cast(DType::kF32))), testing::HasSubstr("cast f16"));
  EXPECT_THAT(canonical(FORMULA(x.cast(DType::kI32).cast(DType::kF32))), testing::HasSubstr("cast i32"));
}

TEST(Simplify, ComputesSixteenBitArithmeticInFloat32) {
  EXPECT_EQ(canonical(FORMULA(x * y + x), {}, DType::kF16),
            canonical(FORMULA((x.widen() * y.widen() + x.widen()).cast(DType::kF16)), {}, DType::kF16));
}

TEST(Simplify, GivesGeluOneSpelling) {
  EXPECT_EQ(canonical(FORMULA(0.5 * (x * (1 + erf(x / std::sqrt(2.0)))))),
            canonical(FORMULA(x * 0.5 * (erf(x * (1 / static_cast<double>(std::sqrt(2.0F)))) + 1))));
  EXPECT_EQ(canonical(FORMULA(x * (0.5 * (1 + tanh(0.75 * x + 0.375 * pow(x, 3)))))),
            canonical(FORMULA((tanh((x + x * (x * x) * 0.5) * 0.75) + 1) * x * 0.5)));
  EXPECT_NE(canonical(FORMULA(x * (0.5 * (1 + erf(y))))), canonical(FORMULA(x * 0.5 * (1 + erf(y)))));
}

TEST(Simplify, GivesNormsAndSoftmaxOneSpelling) {
  EXPECT_EQ(canonical(FORMULA(x / sqrt(row_mean(pow(x, 2)) + 0.25) * y)),
            canonical(FORMULA(y * pow(0.25 + row_sum(x * x) * (1.0 / 6), -0.5) * x)));
  EXPECT_EQ(canonical(FORMULA(exp(x) / row_sum(exp(x)))), canonical(FORMULA(formulas::softmax(x))));
}

TEST(Simplify, LetsRangeAnalysisBoundOnlyTrueNorms) {
  const auto bound = [](const Formula& formula) {
    return bound_program(simplify(program_of(formula), {.columns = 16}), {})[0];
  };
  EXPECT_EQ(bound(FORMULA(x / sqrt(row_mean(x * x) + 0.25))), (Interval{-4, 4}));
  EXPECT_EQ(bound(FORMULA(formulas::softmax(x))), (Interval{0, 1}));
  EXPECT_EQ(bound(FORMULA(y / sqrt(row_mean(x * x) + 0.25))), Interval{});
  EXPECT_EQ(bound(FORMULA(x / sqrt(row_mean(x * x) + -0.25))), Interval{});
}

TEST(Simplify, KeepsValuesAndIsAFixedPoint) {
  expect_always([] {
    using enum Opcode;
    Program program;
    std::vector values{program.input(0, DType::kF64), program.input(1, DType::kF64)};
    for (const double number : {0.5, 1.0, 2.0, 3.0}) values.push_back(program.constant(number, DType::kF64));
    for (int64_t count = draw(1, 10); count > 0; --count) {
      const Opcode opcode =
          *rc::gen::element(kAdd, kSubtract, kMultiply, kMultiply, kDivide, kNegate, kMax, kErf, kTanh);
      std::vector<int> operands(arity_of(opcode));
      for (int& operand : operands) operand = *rc::gen::elementOf(values);
      values.push_back(program.apply(opcode, operands));
    }
    program.add_output(values.back());
    const Program simple = simplify(program, {});
    RC_ASSERT(text_of(simplify(simple, {})) == text_of(simple));
    const std::array<Scalar, 2> point{0.37, -1.21};
    const double wanted = to_double(ops::evaluate_program(program, point)[0]);
    RC_PRE(std::isfinite(wanted));
    RC_ASSERT(std::abs(to_double(ops::evaluate_program(simple, point)[0]) - wanted) <= 1e-9 * (1 + std::abs(wanted)));
  });
}

}  // namespace
}  // namespace fusible
