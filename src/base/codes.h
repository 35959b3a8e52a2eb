// The element types of quantized tensors that C++ lacks. Each takes a byte, with the bits that ml_dtypes gives it.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>

namespace fusible {

/// Whether a format has NaN, and infinities besides. The "fnuz" formats have their one NaN in place of -0.
enum class Specials : std::uint8_t { kNone, kNan, kInfinities, kNanForMinusZero };

/// Rounds to nearest even. Without infinities it saturates, and without NaN that becomes its largest number.
template <int ExponentBits, int MantissaBits, Specials kSpecials>
struct SmallFloat {
  static constexpr unsigned kSign = 1U << (ExponentBits + MantissaBits);
  static constexpr bool kHasMinusZero = kSpecials != Specials::kNanForMinusZero;
  static constexpr int kBias = (1 << (ExponentBits - 1)) - (kHasMinusZero ? 1 : 0);
  static constexpr unsigned kLargestCode = kSign - 1 -
                                           (kSpecials == Specials::kInfinities ? 1U << MantissaBits
                                            : kSpecials == Specials::kNan      ? 1U
                                                                               : 0U);
  std::uint8_t bits = 0;

  SmallFloat() = default;

  template <std::floating_point Real>
  explicit SmallFloat(Real value) {
    using Bits = std::conditional_t<sizeof(Real) == 4, std::uint32_t, std::uint64_t>;
    constexpr int kDigits = std::numeric_limits<Real>::digits - 1;
    constexpr Bits kLeastExponent = std::numeric_limits<Real>::max_exponent - kBias;
    const Real size = std::min(Real{0x1p20}, std::abs(value));
    const Bits exponent = std::max(std::bit_cast<Bits>(size) >> kDigits, kLeastExponent);
    // The last bit of `shift` is worth one step of the format, so the sum rounds, and its low bits count the steps.
    const Bits shift = (exponent + kDigits - MantissaBits) << kDigits;
    const Bits steps = std::bit_cast<Bits>(size + std::bit_cast<Real>(shift)) - shift;
    const Bits code = std::min<Bits>(((exponent - kLeastExponent) << MantissaBits) + steps,
                                     kLargestCode + (kSpecials == Specials::kInfinities ? 1 : 0));
    const bool is_negative = std::signbit(value) && (kHasMinusZero || code != 0);
    bits = std::isnan(value) ? kSign - (kHasMinusZero ? 1 : 0) : code | (is_negative ? kSign : 0);
  }

  explicit operator float() const {
    const unsigned code = bits & (kSign - 1);
    const unsigned exponent = std::max(code >> MantissaBits, 1U);
    const auto step = std::bit_cast<float>((exponent + 127 - kBias - MantissaBits) << 23);
    const bool is_infinite = kSpecials == Specials::kInfinities && code == kLargestCode + 1;
    const float special =
        is_infinite ? std::numeric_limits<float>::infinity() : std::numeric_limits<float>::quiet_NaN();
    const auto steps = static_cast<int>(code - ((exponent - 1) << MantissaBits));
    const float size =
        code > kLargestCode || (!kHasMinusZero && bits == kSign) ? special : static_cast<float>(steps) * step;
    return (bits & kSign) != 0 ? -size : size;
  }
};

using E2M1 = SmallFloat<2, 1, Specials::kNone>;
using E4M3 = SmallFloat<4, 3, Specials::kNan>;
using E5M2 = SmallFloat<5, 2, Specials::kInfinities>;
using E4M3Fnuz = SmallFloat<4, 3, Specials::kNanForMinusZero>;
using E5M2Fnuz = SmallFloat<5, 2, Specials::kNanForMinusZero>;

/// A power of two from 2^-127 to 2^127, or NaN. A magnitude rounds up, and saturates.
struct E8M0 {
  std::uint8_t bits = 0;

  E8M0() = default;

  template <std::floating_point Real>
  explicit E8M0(Real value) {
    int exponent = 0;
    const Real fraction = std::frexp(std::clamp<Real>(std::abs(value), 0x1p-127, 0x1p127), &exponent);
    bits = std::isnan(value) ? 255 : exponent + (fraction == 0.5 ? 126 : 127);
  }

  explicit operator float() const {
    return bits == 255 ? std::numeric_limits<float>::quiet_NaN() : std::ldexp(1.0F, bits - 127);
  }
};

/// Integers wrap; floats truncate and saturate.
template <class Byte, int kBits>
struct SmallInteger {
  using Held = Byte;
  static constexpr int kMask = (1 << kBits) - 1;
  static constexpr int kLeast = std::is_signed_v<Byte> ? -(1 << (kBits - 1)) : 0;
  std::uint8_t bits = 0;

  SmallInteger() = default;
  explicit SmallInteger(std::integral auto value) : bits(value & kMask) {}
  template <std::floating_point Real>
  explicit SmallInteger(Real value)
      : SmallInteger(std::isnan(value) ? 0 : static_cast<int>(std::clamp<Real>(value, kLeast, kLeast + kMask))) {}

  Held value() const { return static_cast<Held>(((bits - kLeast) & kMask) + kLeast); }
};

template <class T>
concept IsSmallInteger = std::integral<typename T::Held>;

}  // namespace fusible
