#include "ops/formulas.h"

#include <cmath>
#include <numbers>

namespace fusible::formulas {
namespace {

using std::numbers::ln2;

// From here on, x * x + 1 and x * x - 1 round to x * x even in float64. Far beyond it, x * x overflows float32.
constexpr double kHuge = 0x1p28;

// exp(|x|) / 2, which is finite for a little longer than exp(|x|) is.
Expr half_exp(Expr x) {
  const Expr root = exp(abs(x) * 0.5);
  return root * 0.5 * root;
}

// By squaring. Only 0, 1 and -1 have higher powers than the 63rd that fit, and for those the parity decides.
Expr integer_power(Expr base, Expr exponent) {
  const Expr count = min(abs(exponent), (exponent & 1) + 62);
  Expr result = ((exponent >= 0) | equal(abs(base), 1)).cast(base.dtype());
  for (int bit = 1; bit < 64; bit *= 2, base = base * base)
    result = select(equal(count & bit, 0), result, result * base);
  return result;
}

}  // namespace

Expr relu(Expr x) { return max(x, 0); }
Expr leaky_relu(Expr x, Expr slope) { return select(x < 0, x * slope, x); }
Expr thresholded_relu(Expr x, double threshold) { return select(x > threshold, x, 0); }
Expr elu(Expr x, double alpha) { return select(x < 0, expm1(x) * alpha, x); }
Expr hard_sigmoid(Expr x, double slope, double offset) { return clamp(x * slope + offset, 0, 1); }
Expr softsign(Expr x) { return x / (abs(x) + 1); }
Expr gelu(Expr x) { return x * 0.5 * (erf(x * (1 / std::numbers::sqrt2)) + 1); }

Expr gelu_tanh(Expr x) {
  constexpr double kCubic = 0.044715;
  return x * 0.5 * (tanh((x + x * x * x * kCubic) * std::sqrt(2 / std::numbers::pi)) + 1);
}

Expr softmax(Expr x) {
  const Expr power = exp(x - row_max(x));
  return power / row_sum(power);
}

// The maximum's own 1 stays out of the sum, or a logarithm near 0 would lose its digits.
Expr log_softmax(Expr x) {
  const Expr shifted = x - row_max(x);
  const Expr is_peak = equal(shifted, 0);
  const Expr others = row_sum(select(is_peak, 0, exp(shifted))) + (row_sum(is_peak.cast(x.dtype())) - 1);
  return shifted - log1p(others);
}

// The quotient takes back the rounding of 1 + x, which matters where x is small.
Expr log1p(Expr x) {
  const Expr sum = x + 1;
  return select(equal(sum, 1), x, select(x > 1, log(sum), log(sum) * (x / (sum - 1))));
}

// The rational function is within 0.005. A step of Newton's method for tan(y) = x then cubes the error.
Expr atan(Expr x) {
  const Expr small = min(abs(x), 1 / abs(x));
  Expr angle = small / (small * small * 0.28 + 1);
  for (int steps = x.dtype() == DType::kF64 ? 2 : 1; steps > 0; --steps) {
    angle = angle + (small * cos(angle) - sin(angle)) / (cos(angle) + small * sin(angle));
  }
  return sign(x) * select(abs(x) > 1, std::numbers::pi / 2 - angle, angle);
}

Expr asin(Expr x) { return atan(x / sqrt((1 - x) * (1 + x))); }
Expr acos(Expr x) { return atan(sqrt((1 - x) / (1 + x))) * 2; }

Expr sinh(Expr x) { return sign(x) * half_exp(x) * -expm1(abs(x) * -2); }
Expr cosh(Expr x) { return half_exp(x) + 0.25 / half_exp(x); }

Expr asinh(Expr x) {
  const Expr size = abs(x);
  return sign(x) * select(size > kHuge, log(size) + ln2, log1p(size + x * x / (sqrt(x * x + 1) + 1)));
}

Expr acosh(Expr x) { return select(x > kHuge, log(x) + ln2, log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1))); }
Expr atanh(Expr x) { return sign(x) * 0.5 * log1p(abs(x) * 2 / (1 - abs(x))); }

Expr sign(Expr x) { return select(x > 0, 1, select(x < 0, -1, x)); }

Expr floored_remainder(Expr a, Expr b) {
  const Expr rest = a % b;
  return select(((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0)), rest + b, rest);
}

Expr power(Expr base, Expr exponent) {
  if (base.dtype() == exponent.dtype() && is_float(base.dtype())) return pow(base, exponent);
  if (is_integer(base.dtype()) && is_integer(exponent.dtype())) return integer_power(base, exponent.cast(DType::kI64));
  const DType wide = is_float(base.dtype()) ? base.widen().dtype() : DType::kF64;
  return pow(base.cast(wide), exponent.cast(wide)).cast(base.dtype());
}

Expr power_of_two(Expr exponent) {
  const int bits = static_cast<int>(size_of(exponent.dtype())) * 8;
  Expr result = (exponent < bits).cast(exponent.dtype());
  for (int bit = 1; bit < bits; bit *= 2) {
    result = select(equal(exponent & bit, 0), result, result * exponent.constant(std::int64_t{1} << bit));
  }
  return result;
}

}  // namespace fusible::formulas
