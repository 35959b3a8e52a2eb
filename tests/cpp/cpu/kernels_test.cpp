// Each instruction set that this processor has. An engine only ever runs the fastest.
#include "cpu/simd/kernels.h"

#include <gmock/gmock.h>

#include <bit>
#include <cmath>
#include <numeric>
#include <random>

#include "base/scalar.h"
#include "base/tensor.h"

namespace fusible::cpu {
namespace {

using Floats = std::vector<float>;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kUntouched = 12345;

Floats random_floats(int64_t count, unsigned seed) {
  std::mt19937 random(seed);
  Floats values(count);
  for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(random);
  return values;
}

Floats run(Loop loop, const std::vector<Floats>& operands) {
  std::vector<const void*> addresses;
  for (const Floats& operand : operands) addresses.push_back(operand.data());
  Floats result(operands[0].size() + 1, kUntouched);
  loop(addresses.data(), result.data(), std::ssize(operands[0]));
  EXPECT_EQ(result.back(), kUntouched);
  result.pop_back();
  return result;
}

// Over floats of every sign and exponent, and densely where the functions bend. Results below 2^-126 may be 0.
void expect_within_units(Loop loop, double (*exact)(double), double units) {
  Floats x{kInfinity, -kInfinity, kNan, 0, -0.0F};
  for (std::uint64_t bits = 1; bits < (1ULL << 32); bits += 100'003) {
    x.push_back(std::bit_cast<float>(static_cast<std::uint32_t>(bits)));
  }
  for (int i = -11'000; i < 11'000; ++i) x.push_back(static_cast<float>(i) / 100);
  const Floats got = run(loop, {x});
  for (std::size_t i = 0; i < x.size(); ++i) {
    const double wanted = exact(x[i]);
    const auto rounded = static_cast<float>(wanted);
    if (!std::isfinite(rounded) || rounded == 0) {
      ASSERT_THAT(got[i], testing::NanSensitiveFloatEq(rounded)) << "at " << x[i];
    } else {
      ASSERT_NEAR(got[i], wanted, std::max(std::abs(wanted) * units * 0x1p-23, 0x1p-126)) << "at " << x[i];
    }
  }
}

class SimdKernels : public testing::TestWithParam<const Kernels*> {
 protected:
  // b is [depth, columns]. Each row of the result has one more element, which must stay untouched.
  Floats multiply(const Floats& a, const Floats& b, int64_t rows, int64_t columns, int64_t depth) const {
    Floats packed;
    for (int64_t first = 0; first < columns; first += kernels_.panel_width) {
      const int64_t count = std::min(kernels_.panel_width, columns - first);
      const int64_t width = count < kernels_.vector_width ? count : round_up(count, kernels_.vector_width);
      for (int64_t k = 0; k < depth; ++k) {
        for (int64_t i = 0; i < width; ++i) packed.push_back(i < count ? b[k * columns + first + i] : kNan);
      }
    }
    packed.resize(packed.size() + kernels_.vector_width, kNan);
    Floats sums(rows * (columns + 1), kUntouched);
    kernels_.multiply({a.data(), depth, packed.data(), sums.data(), columns + 1, rows, columns, depth});
    return sums;
  }

  void expect_right_product(int64_t rows, int64_t columns, int64_t depth) const {
    SCOPED_TRACE(to_string(Shape{rows, columns, depth}));
    const Floats a = random_floats(rows * depth, 1);
    const Floats b = random_floats(depth * columns, 2);
    const Floats sums = multiply(a, b, rows, columns, depth);
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column) {
        double sum = 0;
        for (int64_t k = 0; k < depth; ++k) sum += double{a[row * depth + k]} * b[k * columns + column];
        ASSERT_NEAR(sums[row * (columns + 1) + column], sum, 1e-6 * std::sqrt(depth));
      }
      ASSERT_EQ(sums[row * (columns + 1) + columns], kUntouched);
    }
  }

  const Kernels& kernels_ = *GetParam();
};

TEST_P(SimdKernels, MultiplyEverySizeOfBlock) {
  for (int64_t rows = 1; rows <= 13; ++rows) {
    for (int64_t columns = 1; columns <= 135; columns += rows <= 2 ? 1 : 5) expect_right_product(rows, columns, 3);
    expect_right_product(rows, 131, 330);
  }
}

TEST_P(SimdKernels, GiveARowTheSameBitsInAnyBatch) {
  constexpr int64_t kColumns = 150;
  constexpr int64_t kDepth = 400;
  const Floats a = random_floats(7 * kDepth, 1);
  const Floats b = random_floats(kDepth * kColumns, 2);
  const Floats all = multiply(a, b, 7, kColumns, kDepth);
  for (const int64_t rows : {1, 2, 3}) {
    EXPECT_EQ(multiply(a, b, rows, kColumns, kDepth), Floats(all.begin(), all.begin() + rows * (kColumns + 1)));
  }
}

TEST_P(SimdKernels, ComputeFunctionsToTheLastBits) {
  expect_within_units(kernels_.exp, [](double x) { return std::exp(x); }, 2);
  expect_within_units(kernels_.tanh, [](double x) { return std::tanh(x); }, 2);
  expect_within_units(kernels_.sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }, 2);
  expect_within_units(kernels_.erf, [](double x) { return std::erf(x); }, 3);
}

TEST_P(SimdKernels, ReduceRowsOfAnyLength) {
  EXPECT_EQ(kernels_.sum(nullptr, 0), 0);
  EXPECT_EQ(kernels_.peak(nullptr, 0), -kInfinity);
  for (int64_t count = 1; count < 50; ++count) {
    Floats x = random_floats(count, 3);
    for (float& value : x) value -= 2;
    const float peak = std::ranges::max(x);
    EXPECT_EQ(kernels_.peak(x.data(), count), peak);
    EXPECT_NEAR(kernels_.sum(x.data(), count), std::accumulate(x.begin(), x.end(), 0.0), 1e-4);
    Floats shares = x;
    kernels_.softmax(shares.data(), count, peak);
    EXPECT_NEAR(std::accumulate(shares.begin(), shares.end(), 0.0), 1, 1e-6);
    EXPECT_NEAR(shares.back() / shares.front(), std::exp(x.back() - x.front()), 1e-5);
    x[count / 2] = kNan;
    EXPECT_TRUE(std::isnan(kernels_.peak(x.data(), count)));
  }
}

TEST_P(SimdKernels, DoArithmeticOnAnyCount) {
  for (int64_t count = 1; count < 50; ++count) {
    const Floats a = random_floats(count, 1);
    const Floats b = random_floats(count, 2);
    const auto each = [&](auto function) {
      Floats results(count);
      std::ranges::transform(a, b, results.begin(), function);
      return results;
    };
    EXPECT_EQ(run(kernels_.add, {a, b}), each(std::plus()));
    EXPECT_EQ(run(kernels_.subtract, {a, b}), each(std::minus()));
    EXPECT_EQ(run(kernels_.times, {a, b}), each(std::multiplies()));
    EXPECT_EQ(run(kernels_.divide, {a, b}), each(std::divides()));
    EXPECT_EQ(run(kernels_.minimum, {a, b}), each(std::ranges::min));
    EXPECT_EQ(run(kernels_.maximum, {a, b}), each(std::ranges::max));
  }
}

TEST_P(SimdKernels, KeepANanThroughMinimumAndMaximum) {
  for (const Loop loop : {kernels_.minimum, kernels_.maximum}) {
    EXPECT_THAT(run(loop, {{kNan, 1}, {1, kNan}}), testing::Each(testing::IsNan()));
  }
}

TEST_P(SimdKernels, InterpolateExactlyAtBothEnds) {
  const Floats a = random_floats(100, 1);
  const Floats b = random_floats(100, 2);
  EXPECT_EQ(run(kernels_.lerp, {a, b, Floats(100, 0)}), a);
  EXPECT_EQ(run(kernels_.lerp, {a, b, Floats(100, 1)}), b);
  EXPECT_EQ(run(kernels_.lerp, {{4, 4}, {8, 8}, {0.25, 0.75}}), (Floats{5, 7}));
}

TEST_P(SimdKernels, Deinterleave) {
  constexpr int64_t kCount = 45;
  for (int64_t ways = 1; ways <= 5; ++ways) {
    const Floats from = random_floats(ways * kCount, 1);
    Floats got(ways * (kCount + 1), kUntouched);
    Floats wanted = got;
    for (int64_t i = 0; i < ways * kCount; ++i) wanted[i % ways * (kCount + 1) + i / ways] = from[i];
    kernels_.deinterleave(from.data(), ways, kCount, got.data(), kCount + 1);
    EXPECT_EQ(got, wanted);
  }
}

TEST_P(SimdKernels, ConvertEveryFloat16BothWays) {
  std::vector<std::uint16_t> codes(1 << 16);
  std::iota(codes.begin(), codes.end(), 0);
  const Tensor halves{DType::kF16, {std::ssize(codes)}, codes.data()};
  Floats floats(codes.size());
  std::vector<std::uint16_t> back(codes.size());
  const void* from = codes.data();
  kernels_.f16_to_f32(&from, floats.data(), std::ssize(codes));
  from = floats.data();
  kernels_.f32_to_f16(&from, back.data(), std::ssize(codes));
  for (const std::uint16_t code : codes) {
    const auto wanted = static_cast<float>(to_double(read_element(halves, code)));
    ASSERT_TRUE(std::isnan(wanted) ? std::isnan(floats[code]) : floats[code] == wanted && back[code] == code) << code;
  }
}

INSTANTIATE_TEST_SUITE_P(Cpu, SimdKernels, testing::ValuesIn(supported_kernels().begin(), supported_kernels().end()),
                         [](const auto& test) { return test.param->name; });

}  // namespace
}  // namespace fusible::cpu
