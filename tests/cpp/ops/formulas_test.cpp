#include "ops/formulas.h"

#include <gtest/gtest.h>

#include <cmath>

#include "ops/map.h"

namespace fusible {
namespace {

template <class Formula>
Scalar run(DType dtype, Formula formula, std::vector<Scalar> inputs) {
  Program program;
  const Expr result = formula(Expr(program, program.input(0, dtype)), Expr(program, program.input(1, dtype)));
  return ops::evaluate_program(Expr::finish({&result, 1}), inputs)[0];
}

TEST(Formulas, KeepTheirAccuracyAtBothEnds) {
  const auto expect_near = [](Expr (*formula)(Expr), double (*exact)(double), std::initializer_list<double> points) {
    for (const double x : points) {
      const Scalar got = run(DType::kF64, [&](Expr a, Expr) { return formula(a); }, {x});
      EXPECT_NEAR(to_double(got) / exact(x), 1, 1e-13) << x;
    }
  };
  expect_near(formulas::sinh, std::sinh, {1e-200, -1e-9, 0.5, -710.0});
  expect_near(formulas::cosh, std::cosh, {0.0, -0.5, 710.0});
  expect_near(formulas::asinh, std::asinh, {1e-200, -1e-9, 2.0, -1e200});
  expect_near(formulas::acosh, std::acosh, {1 + 1e-12, 2.0, 1e200});
  expect_near(formulas::atanh, std::atanh, {1e-200, -0.5, 1 - 1e-12});
}

TEST(Formulas, IntegersWrapAndNeverTrap) {
  const auto on = [](DType dtype, auto formula, int64_t a, int64_t b) {
    return std::get<int64_t>(run(dtype, formula, {a, b}));
  };
  EXPECT_EQ(on(DType::kI8, std::plus(), 127, 1), -128);
  EXPECT_EQ(on(DType::kI32, std::divides(), 7, 0), 0);
  EXPECT_EQ(on(DType::kI64, std::divides(), INT64_MIN, -1), INT64_MIN);
  EXPECT_EQ(on(DType::kU64, std::less(), 1, -1), 1);
  EXPECT_EQ(on(DType::kI32, std::modulus(), -7, 2), -1);
  EXPECT_EQ(on(DType::kI32, formulas::floored_remainder, -7, 2), 1);
  EXPECT_EQ(on(DType::kI32, formulas::power, 3, 5), 243);
  EXPECT_EQ(on(DType::kI64, formulas::power, 3, 39), 4052555153018976267);
  EXPECT_EQ(on(DType::kI32, formulas::power, -1, -1001), -1);
  EXPECT_EQ(on(DType::kI32, formulas::power, 2, -1), 0);
  EXPECT_EQ(on(DType::kI32, formulas::power, 0, 64), 0);
}

}  // namespace
}  // namespace fusible
