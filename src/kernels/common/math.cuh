// The opcodes of tile programs, under the names that ir/program.cpp gives them.
// Needs kExact, and kFastTanh, which is for results that are rounded to 11 bits anyway.

namespace op {

// Integers wrap, which only unsigned arithmetic may do in C++.
template <class T>
__forceinline__ auto wrapping(T a) {
  if constexpr (kSame<T, float>) {
    return a;
  } else {
    return Bits64(a);
  }
}

// clang-format off
template <class T> __forceinline__ T add(T a, T b) { return T(wrapping(a) + wrapping(b)); }
template <class T> __forceinline__ T subtract(T a, T b) { return T(wrapping(a) - wrapping(b)); }
template <class T> __forceinline__ T multiply(T a, T b) { return T(wrapping(a) * wrapping(b)); }
template <class T> __forceinline__ T negate(T a) { return T(-wrapping(a)); }
template <class T> __forceinline__ bool is_minus_one(T a) { return Index(a) == -1 && !kSame<T, Bits64>; }
template <class T> __forceinline__ T divide(T a, T b) { return b == 0 ? T(0) : is_minus_one(b) ? negate(a) : T(a / b); }
template <class T> __forceinline__ T remainder(T a, T b) { return b == 0 || is_minus_one(b) ? T(0) : T(a % b); }
template <class T> __forceinline__ T minimum(T a, T b) { return a < b ? a : b; }
template <class T> __forceinline__ T maximum(T a, T b) { return a < b ? b : a; }
template <class T> __forceinline__ T abs(T a) { return a > 0 ? a : negate(a); }
template <class T> __forceinline__ bool equal(T a, T b) { return a == b; }
template <class T> __forceinline__ bool less(T a, T b) { return a < b; }
template <class T> __forceinline__ bool less_or_equal(T a, T b) { return a <= b; }
template <class T> __forceinline__ T bit_and(T a, T b) { return T(a & b); }
template <class T> __forceinline__ T bit_or(T a, T b) { return T(a | b); }
template <class T> __forceinline__ T bit_xor(T a, T b) { return T(a ^ b); }
template <class T> __forceinline__ T select(bool condition, T a, T b) { return condition ? a : b; }
// clang-format on

__forceinline__ float divide(float a, float b) { return a / b; }
__forceinline__ float remainder(float a, float b) { return fmodf(a, b); }
__forceinline__ float abs(float a) { return fabsf(a); }
__forceinline__ float pow(float a, float b) { return powf(a, b); }
__forceinline__ float floor(float a) { return floorf(a); }
__forceinline__ float ceil(float a) { return ceilf(a); }
__forceinline__ float round(float a) { return rintf(a); }
__forceinline__ float sqrt(float a) { return sqrtf(a); }
__forceinline__ float exp(float a) { return expf(a); }
__forceinline__ float expm1(float a) { return expm1f(a); }
__forceinline__ float log(float a) { return logf(a); }
__forceinline__ float sin(float a) { return sinf(a); }
__forceinline__ float cos(float a) { return cosf(a); }
__forceinline__ float erf(float a) { return erff(a); }
__forceinline__ float lerp(float a, float b, float t) { return fmaf(t, b, fmaf(-t, a, a)); }

__forceinline__ float minimum(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

__forceinline__ float maximum(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

__forceinline__ float softplus(float a) { return maximum(a, 0.0f) + log1pf(expf(-fabsf(a))); }

__forceinline__ float tanh(float a) {
  if constexpr (!kFastTanh) return tanhf(a);
  asm("tanh.approx.f32 %0, %0;" : "+f"(a));
  return a;
}

// Not built on the fast tanh: near 1, that error would change how fast a cell forgets.
__forceinline__ float sigmoid(float a) {
  if constexpr (kExact) return 1 / (1 + expf(-a));
  a *= -1.44269504f;
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(a));
  a += 1;
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(a));
  return a;
}

}  // namespace op
