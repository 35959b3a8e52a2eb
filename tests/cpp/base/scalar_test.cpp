#include "base/scalar.h"

#include <cmath>
#include <limits>

#include "base/tensor.h"
#include "property.h"
#include "refusal.h"

namespace fusible {
namespace {

using enum DType;

Scalar integer(int64_t value) { return value; }

TEST(Convert, RoundsFloatsToNearestEven) {
  EXPECT_EQ(convert(2049.0, kF64, kF16), Scalar(2048.0));
  EXPECT_EQ(convert(2051.0, kF64, kF16), Scalar(2052.0));
  EXPECT_EQ(convert(257.0, kF64, kBF16), Scalar(256.0));
  EXPECT_EQ(convert(65520.0, kF64, kF16), Scalar(std::numeric_limits<double>::infinity()));
}

TEST(Convert, TruncatesAndSaturatesFloatsButWrapsIntegers) {
  EXPECT_EQ(convert(-2.9, kF32, kI32), integer(-2));
  EXPECT_EQ(convert(1e30, kF32, kI8), integer(127));
  EXPECT_EQ(convert(std::nan(""), kF32, kI64), integer(0));
  EXPECT_EQ(convert(integer(200), kI64, kI8), integer(-56));
  EXPECT_EQ(convert(integer(-1), kU64, kF64), Scalar(0x1p64));
  EXPECT_EQ(convert(0.25, kF32, kBool), integer(1));
}

TEST(Elements, AreReadAsTheyWereWritten) {
  expect_always([] {
    const auto dtype = static_cast<DType>(draw(0, static_cast<int>(kF64)));
    const Scalar value = static_cast<double>(draw(-100'000, 100'000)) / 8;
    const Tensor tensor = Tensor::allocate(dtype, {3});
    write_element(tensor, 2, value);
    RC_ASSERT(to_double(read_element(tensor, 2)) == to_double(convert(value, kF64, dtype)));
    RC_ASSERT(find_dtype(name_of(dtype)) == dtype && find_dtype(short_name(dtype)) == dtype);
  });
}

TEST(Tensor, RefusesImpossibleShapes) {
  EXPECT_REFUSAL(Tensor::allocate(kF32, {2, -1}), "negative size");
  EXPECT_REFUSAL(Tensor::allocate(kF32, {int64_t{1} << 40, int64_t{1} << 40}), "overflows");
  EXPECT_REFUSAL(Tensor::allocate(kF32, {int64_t{1} << 50}), "larger than the memory there is");
}

}  // namespace
}  // namespace fusible
