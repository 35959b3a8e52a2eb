// Sizes and element types. Kernels include no header of CUDA's, so users need no toolkit.
// NVRTC treats every function here as device code.

using Index = long long;
using Bits64 = unsigned long long;

constexpr unsigned kWholeWarp = 0xffffffff;

constexpr Index lesser(Index a, Index b) { return a < b ? a : b; }
constexpr Index greater(Index a, Index b) { return a < b ? b : a; }
constexpr Index broadcast(Index a, Index b) { return a == 1 ? b : a; }
constexpr Index floor_div(Index a, Index b) { return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0)); }
constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
// For indices, which are never negative: these are cheaper than signed division.
constexpr Index over(Index i, Index size) { return Bits64(i) / Bits64(size); }
constexpr Index modulo(Index i, Index size) { return Bits64(i) % Bits64(size); }

template <int N>
struct Number {
  static constexpr int kValue = N;
};

// A loop whose counter can be a template argument.
template <int Count, int First = 0, class Body>
__forceinline__ void unroll(Body&& body) {
  if constexpr (First < Count) {
    body(Number<First>{});
    unroll<Count, First + 1>(body);
  }
}

template <class A, class B>
constexpr bool kSame = false;
template <class A>
constexpr bool kSame<A, A> = true;

template <class T>
concept Real = kSame<T, float> || kSame<T, double>;

struct Half {
  unsigned short bits;
};
struct BFloat {
  unsigned short bits;
};

template <class T>
__forceinline__ T widen(T value) {
  return value;
}
template <Code T>
__forceinline__ auto widen(T code) {
  return code.value();
}
__forceinline__ float widen(E4M3 code) { return e4m3_value(code.bits); }
__forceinline__ float widen(BFloat value) {
  float wide;
  asm("mov.b32 %0, {0, %1};" : "=f"(wide) : "h"(value.bits));
  return wide;
}
__forceinline__ float widen(Half value) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
}

// What a program computes with where memory holds a T.
template <class T>
using Wide = decltype(widen(T{}));

// Two 16-bit floats in one word, in one instruction.
template <class T>
__forceinline__ unsigned convert_pair(float low, float high) {
  unsigned pair;
  if constexpr (kSame<T, Half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

// As ONNX's Cast: floats round to nearest even, and become integers by truncation, with saturation as on the CPU.
template <class To, class From>
__forceinline__ To convert(From value) {
  To result;
  if constexpr (kSame<To, Half> || kSame<To, BFloat>) {
    result.bits = convert_pair<To>(float(value), 0);  // Four times as fast as converting one.
  } else if constexpr (kSame<To, E4M3>) {
    result.bits = e4m3_pair(float(value), 0);
  } else if constexpr (Code<To>) {
    result = To::from(value);
  } else if constexpr (kSame<To, signed char> && kSame<From, float>) {
    int whole;
    asm("cvt.rzi.s8.f32 %0, %1;" : "=r"(whole) : "f"(value));
    result = To(whole);
  } else if constexpr (Real<From> && !Real<To> && !kSame<To, bool>) {
    constexpr To kLeast = To(-1) > 0 ? 0 : To(Bits64(1) << (8 * sizeof(To) - 1)), kMost = To(~kLeast);
    result = value != value ? 0 : value <= From(kLeast) ? kLeast : value >= From(kMost) ? kMost : To(value);
  } else {
    result = To(value);
  }
  return result;
}

// A program's cast, whose result it goes on computing with.
template <class To, class From>
__forceinline__ Wide<To> cast(From value) {
  if constexpr (kSame<To, E2M1>) {
    return round_to_e2m1(float(value));
  } else {
    return widen(convert<To>(value));
  }
}

extern __shared__ __align__(1024) char shared_memory[];

__forceinline__ unsigned shared_address(const void* pointer) { return unsigned(__cvta_generic_to_shared(pointer)); }
