#include "ops/codes.h"

#include <limits>

#include "ops/quantization.h"

namespace fusible::formulas {

Expr cast_to(Expr x, DType dtype, bool saturates) {
  // A program's cast saturates just where the type has no infinity.
  const bool is_plain = dtype == DType::kE5M2 ? !saturates : dtype != DType::kE4M3 || saturates;
  if (is_plain || x.dtype() == dtype) return x.cast(dtype);
  const Expr wide = x.dtype() == DType::kF64 ? x : x.cast(DType::kF32);
  const double largest = ops::largest_code(dtype);
  if (saturates) return clamp(wide, -largest, largest).cast(dtype);
  constexpr double kHalfStep = 16;
  return select(abs(wide) > largest + kHalfStep, wide * std::numeric_limits<double>::quiet_NaN(), wide).cast(dtype);
}

Expr as_divisor(Expr scale) { return select(equal(scale, 0), std::numeric_limits<double>::infinity(), scale); }

Expr nvfp4_scale(Expr peak, Expr global) {
  return divide_by_scale(peak, as_divisor(global * ops::largest_code(DType::kE2M1)));
}

Expr from_bits(Expr bits, DType dtype) {
  if (dtype != DType::kE2M1) return bits.cast(dtype);
  const Expr steps = (bits & 7).cast(DType::kF32);
  const Expr size = select(steps < 4, steps * 0.5, select(steps < 7, steps - 2, 6));
  return select(bits < 8, size, -size).cast(dtype);
}

}  // namespace fusible::formulas
