#include "ir/dim.h"

#include <algorithm>
#include <cmath>

#include "ir/attributes.h"
#include "property.h"
#include "refusal.h"

namespace fusible {
namespace {

const Dim kBatch = Dim::symbol(0);
const Dim kSteps = Dim::symbol(1);

// A Dim, and the value that plain integer arithmetic gives for it.
struct Formula {
  Dim dim;
  int64_t value;
};

Formula draw_formula(const Sizes& sizes, int depth = 3) {
  const int64_t kind = draw(0, depth == 0 ? 1 : 9);
  if (kind == 0) {
    const int64_t number = draw(-4, 6);
    return {number, number};
  }
  if (kind == 1) {
    const auto symbol = static_cast<int>(draw(0, std::ssize(sizes) - 1));
    return {Dim::symbol(symbol), sizes[symbol]};
  }
  const auto [a, x] = draw_formula(sizes, depth - 1);
  const auto [b, y] = draw_formula(sizes, depth - 1);
  if (kind == 2) return {a + b, x + y};
  if (kind == 3) return {a - b, x - y};
  if (kind == 4) return {a * b, x * y};
  if (kind == 5 && y != 0) return {floor_div(a, b), std::llround(std::floor(static_cast<double>(x) / y))};
  return kind % 2 == 0 ? Formula{min(a, b), std::min(x, y)} : Formula{max(a, b), std::max(x, y)};
}

Sizes draw_sizes() { return {draw(0, 7), draw(0, 7)}; }

TEST(Dim, KeepsItsValueThroughSimplification) {
  expect_always([] {
    const Sizes sizes = draw_sizes();
    const auto [dim, value] = draw_formula(sizes);
    RC_ASSERT(dim.evaluate(sizes) == value);
    RC_ASSERT(!dim.never_negative() || value >= 0);
    RC_ASSERT(std::gcd(value, dim.known_divisor()) == dim.known_divisor());
  });
}

TEST(Dim, HasOneFormForEqualPolynomials) {
  expect_always([] {
    const Sizes sizes = draw_sizes();
    const Dim a = draw_formula(sizes, 2).dim;
    const Dim b = draw_formula(sizes, 2).dim;
    const Dim c = draw_formula(sizes, 2).dim;
    RC_ASSERT(a * (b + c) == c * a + b * a);
    RC_ASSERT(a + b - a == b);
    RC_ASSERT(b == 0 || divide_exactly(a * b, b) == a);
  });
}

TEST(Dim, ReadsBackFromItsText) {
  expect_always([] {
    const Dim dim = draw_formula(draw_sizes()).dim;
    const std::string text = dim.to_string();
    RC_ASSERT(TextReader(text, {}).next<Dim>().to_string() == text);
  });
}

TEST(Dim, DividesExactlyOnlyWithAProof) {
  EXPECT_EQ(divide_exactly(kBatch * kSteps * 6 + kBatch * 2, kBatch * 2), kSteps * 3 + 1);
  EXPECT_FALSE(divide_exactly(kBatch * 3, 2));
  EXPECT_FALSE(divide_exactly(kBatch, kSteps));
  EXPECT_FALSE(divide_exactly(kBatch, 0));
}

TEST(Dim, SimplifiesNestedBounds) {
  EXPECT_EQ(min(min(kSteps, 5), 7), min(kSteps, 5));
  EXPECT_EQ(min(min(kSteps, 7), 5), min(kSteps, 5));
  EXPECT_EQ(max(max(kSteps - 1, 0) - 1, 0), max(kSteps - 2, 0));
  EXPECT_TRUE((kSteps - min(kSteps, kBatch)).never_negative());
  EXPECT_FALSE((kSteps - max(kSteps, kBatch)).never_negative());
}

TEST(Dim, BroadcastsEitherWay) {
  EXPECT_EQ(broadcast(kBatch, 1), kBatch);
  EXPECT_EQ(broadcast(kBatch, 4), 4);
  EXPECT_EQ(broadcast(kBatch, kSteps).evaluate(Sizes{1, 0}), 0);
  EXPECT_EQ(broadcast(kBatch, kSteps).evaluate(Sizes{5, 1}), 5);
}

TEST(Dim, BroadcastsASizeWithItsOwnClampOrBroadcast) {
  EXPECT_EQ(broadcast(kSteps, min(kSteps, 512)), kSteps);
  EXPECT_EQ(broadcast(broadcast(kBatch, kSteps), kSteps), broadcast(kBatch, kSteps));
  EXPECT_EQ(broadcast(kSteps, min(kSteps, kBatch)).evaluate(Sizes{0, 1}), 0);
}

TEST(Dim, RefusesOverflow) { EXPECT_REFUSAL((kBatch * kBatch).evaluate(Sizes{int64_t{1} << 32}), "overflows"); }

}  // namespace
}  // namespace fusible
