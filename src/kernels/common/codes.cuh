// The element types of quantized tensors, as base/codes.h has them on the host.

enum Specials { kNoSpecials, kNan, kInfinities, kNanForMinusZero };

template <int ExponentBits, int MantissaBits, Specials kSpecials>
struct SmallFloat {
  static constexpr unsigned kSign = 1u << (ExponentBits + MantissaBits);
  static constexpr bool kHasMinusZero = kSpecials != kNanForMinusZero;
  static constexpr unsigned kBias = (1 << (ExponentBits - 1)) - kHasMinusZero;
  static constexpr unsigned kLargestCode =
      kSign - 1 - (kSpecials == kInfinities ? 1 << MantissaBits : kSpecials == kNan);
  unsigned char bits;

  __forceinline__ static SmallFloat from(float value) {
    const float size = fminf(fabsf(value), 0x1p20f);
    const unsigned exponent = max(__float_as_uint(size) >> 23, 128 - kBias);
    const unsigned shift = (exponent + 23 - MantissaBits) << 23;
    const unsigned steps = __float_as_uint(size + __uint_as_float(shift)) - shift;
    const unsigned code =
        min(((exponent + kBias - 128) << MantissaBits) + steps, kLargestCode + (kSpecials == kInfinities));
    const bool is_negative = __float_as_int(value) < 0 && (kHasMinusZero || code != 0);
    return {static_cast<unsigned char>(value != value ? kSign - kHasMinusZero : code | (is_negative ? kSign : 0))};
  }

  // In float32's fields, the bits are the value over a power of two.
  __forceinline__ float value() const {
    const unsigned code = bits & (kSign - 1);
    const float special = __uint_as_float(kSpecials == kInfinities && code == kLargestCode + 1 ? 0x7f800000 : ~0u >> 1);
    const float size = __uint_as_float(code << (23 - MantissaBits)) * __uint_as_float((254 - kBias) << 23);
    return copysignf(code > kLargestCode || (!kHasMinusZero && bits == kSign) ? special : size,
                     bits & kSign ? -1.0f : 1.0f);
  }
};

using E2M1 = SmallFloat<2, 1, kNoSpecials>;
using E4M3 = SmallFloat<4, 3, kNan>;
using E5M2 = SmallFloat<5, 2, kInfinities>;
using E4M3Fnuz = SmallFloat<4, 3, kNanForMinusZero>;
using E5M2Fnuz = SmallFloat<5, 2, kNanForMinusZero>;

struct E8M0 {
  unsigned char bits;

  __forceinline__ static E8M0 from(float value) {
    const float size = fminf(fabsf(value), 0x1p127f);
    const unsigned code = size <= 0x1p-127f ? 0 : (__float_as_uint(size) + 0x7fffff) >> 23;
    return {static_cast<unsigned char>(value != value ? 255 : code)};
  }

  __forceinline__ float value() const { return __uint_as_float(bits << 23 | (bits == 0 || bits == 255) << 22); }
};

template <class Held, int kLeast, int kMask>
struct SmallInteger {
  unsigned char bits;

  template <class From>
  __forceinline__ static SmallInteger from(From value) {
    if constexpr (From(0.5) != From(0) && From(0.5) != From(1)) {
      value = value != value ? 0 : value < kLeast ? kLeast : value > kLeast + kMask ? kLeast + kMask : value;
    }
    return {static_cast<unsigned char>(int(value) & kMask)};
  }

  __forceinline__ Held value() const { return ((bits - kLeast) & kMask) + kLeast; }
};

using Int2 = SmallInteger<signed char, -2, 3>;
using Int4 = SmallInteger<signed char, -8, 15>;
using UInt2 = SmallInteger<unsigned char, 0, 3>;
using UInt4 = SmallInteger<unsigned char, 0, 15>;

template <class T>
concept Code = requires(T code) { code.value(); };

// Two in the low half of a word. From sm_89 that is one instruction.
__forceinline__ unsigned short e4m3_pair(float low, float high) {
#if __CUDA_ARCH__ >= 890
  unsigned short pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return E4M3::from(low).bits | E4M3::from(high).bits << 8;
#endif
}

__forceinline__ float e4m3_value(unsigned short pair) {
#if __CUDA_ARCH__ >= 890
  float wide;
  asm("{.reg .b32 both; .reg .b16 low, high; cvt.rn.f16x2.e4m3x2 both, %1; mov.b32 {low, high}, both;"
      "cvt.f32.f16 %0, low;}"
      : "=f"(wide)
      : "h"(pair));
  return wide;
#else
  return E4M3{static_cast<unsigned char>(pair)}.value();
#endif
}

// The value of the nearest code, without the code. The last bit of the sum is worth one step at that size.
__forceinline__ float round_to_e2m1(float value) {
  const float size = fminf(fabsf(value), 6.0f);
  const float power = fmaxf(__uint_as_float(__float_as_uint(size) & 0x7f800000), 1.0f);
  return copysignf(fmaf(power, -0x1p22f, fmaf(power, 0x1p22f, size)), value);
}
