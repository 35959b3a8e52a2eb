// The opcodes of tile programs, under the names that ir/program.cpp gives them.
// Needs kExact, and kFastTanh, which is for results that are rounded to 11 bits anyway.

namespace op {

// Integers wrap, which only unsigned arithmetic may do in C++.
template <class T>
__forceinline__ auto wrapping(T a) {
  if constexpr (Real<T>) {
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

template <Real T> __forceinline__ T divide(T a, T b) { return a / b; }
template <Real T> __forceinline__ T divide_by_scale(T a, T b) { return a / b; }
template <Real T> __forceinline__ T remainder(T a, T b) { return ::fmod(a, b); }
template <Real T> __forceinline__ T minimum(T a, T b) { return a < b || a != a ? a : b; }
template <Real T> __forceinline__ T maximum(T a, T b) { return a > b || a != a ? a : b; }
template <Real T> __forceinline__ T pow(T a, T b) { return ::pow(a, b); }
template <Real T> __forceinline__ T abs(T a) { return ::fabs(a); }
template <Real T> __forceinline__ T floor(T a) { return ::floor(a); }
template <Real T> __forceinline__ T ceil(T a) { return ::ceil(a); }
template <Real T> __forceinline__ T round(T a) { return ::rint(a); }
template <Real T> __forceinline__ T sqrt(T a) { return ::sqrt(a); }
template <Real T> __forceinline__ T exp(T a) { return ::exp(a); }
template <Real T> __forceinline__ T expm1(T a) { return ::expm1(a); }
template <Real T> __forceinline__ T log(T a) { return ::log(a); }
template <Real T> __forceinline__ T sin(T a) { return ::sin(a); }
template <Real T> __forceinline__ T cos(T a) { return ::cos(a); }
template <Real T> __forceinline__ T erf(T a) { return ::erf(a); }
template <Real T> __forceinline__ T tanh(T a) { return ::tanh(a); }
template <Real T> __forceinline__ T lerp(T a, T b, T t) { return ::fma(t, b, ::fma(-t, a, a)); }
template <Real T> __forceinline__ T sigmoid(T a) { return 1 / (1 + ::exp(-a)); }
template <Real T> __forceinline__ T softplus(T a) { return maximum(a, T(0)) + ::log1p(::exp(-::fabs(a))); }

__forceinline__ unsigned reinterpret(float a) { return __float_as_uint(a); }
__forceinline__ float reinterpret(unsigned a) { return __uint_as_float(a); }
__forceinline__ Bits64 reinterpret(double a) { return __double_as_longlong(a); }
__forceinline__ double reinterpret(Bits64 a) { return __longlong_as_double(a); }
// clang-format on

// Float32 has faster ways.

__forceinline__ float minimum(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

__forceinline__ float maximum(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// Elements that share a scale share its inverse. One step of Newton's then gives any quotient that float32 holds.
__forceinline__ float divide_by_scale(float a, float b) {
  if constexpr (kExact) return a / b;
  float inverse;
  asm("rcp.approx.f32 %0, %1;" : "=f"(inverse) : "f"(b));
  const float guess = a * inverse;
  const float better = fmaf(fmaf(guess, b, -a), -inverse, guess);
  return better == better ? better : guess;  // An infinity leaves a remainder of NaN.
}

__forceinline__ float tanh(float a) {
  if constexpr (!kFastTanh) return tanh<float>(a);
  asm("tanh.approx.f32 %0, %0;" : "+f"(a));
  return a;
}

// The polynomial's own error is 2e-5, far below the fast tanh's.
__forceinline__ float erf(float a) {
  if constexpr (!kFastTanh) return erf<float>(a);
  const float square = fminf(a * a, 12.0f);
  return tanh(a * fmaf(fmaf(fmaf(-1.9005725e-4f, square, -9.038902e-4f), square, 0.10310831f), square, 1.1283583f));
}

// Not built on the fast tanh: near 1, that error would change how fast a cell forgets.
__forceinline__ float sigmoid(float a) {
  if constexpr (kExact) return sigmoid<float>(a);
  a *= -1.44269504f;
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(a));
  a += 1;
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(a));
  return a;
}

}  // namespace op
