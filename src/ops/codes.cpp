#include "ops/codes.h"

#include <limits>

#include "ops/quantization.h"

namespace fusible::formulas {
namespace {

// A float16's fields lie 13 bits lower than a float32's, and the biases of their exponents differ by 112.
constexpr int kHalfShift = 1 << 13, kHalfRebias = 112 << 10, kLeastNormalHalf = 0x400, kInfiniteHalf = 0x7c00;
constexpr int kHalfSign = 0x8000, kUpperHalf = 1 << 16;

Expr reinterpret(Expr x) { return Expr::apply(Opcode::kReinterpret, {x}); }

}  // namespace

Expr cast_to(Expr x, DType dtype, bool saturates) {
  // A program's cast saturates just where the type has no infinity.
  const std::optional<double> limit = ops::last_before_nan(dtype);
  const bool is_plain = dtype == DType::kE5M2 ? !saturates : !limit || saturates;
  if (is_plain || x.dtype() == dtype) return x.cast(dtype);
  const Expr wide = x.dtype() == DType::kF64 ? x : x.cast(DType::kF32);
  const double largest = ops::largest_code(dtype);
  if (!limit) return clamp(wide, -largest, largest).cast(dtype);
  return select(abs(wide) > *limit, wide * std::numeric_limits<double>::quiet_NaN(), wide).cast(dtype);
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

Expr as_bits(Expr x) {
  if (!is_float(x.dtype())) return x;
  const Expr word = reinterpret(x.widen());
  if (x.dtype() != DType::kF16) return x.dtype() == DType::kBF16 ? (word / kUpperHalf).cast(DType::kU16) : word;
  const Expr fields = (word & 0x7fffffff) / kHalfShift;
  const Expr size = select(fields < kHalfRebias + kLeastNormalHalf, (abs(x.widen()) * 0x1p24).cast(DType::kU32),
                           fields - select(fields < 2 * kHalfRebias + kInfiniteHalf,
                                           fields.constant(int64_t{kHalfRebias}), 2 * kHalfRebias));
  return (size | (word / kUpperHalf & kHalfSign)).cast(DType::kU16);
}

Expr with_bits(Expr bits, DType dtype) {
  if (!is_float(dtype)) return bits.cast(dtype);
  if (!is_half(dtype)) return reinterpret(bits.cast(dtype == DType::kF32 ? DType::kU32 : DType::kU64));
  const Expr word = bits.cast(DType::kU16).cast(DType::kU32);
  if (dtype == DType::kBF16) return reinterpret(word * kUpperHalf).cast(dtype);
  const Expr fields = word & (kHalfSign - 1);
  const Expr size = select(fields < kLeastNormalHalf, reinterpret(fields.cast(DType::kF32) * 0x1p-24),
                           select(fields < kInfiniteHalf, fields + kHalfRebias, fields + 2 * kHalfRebias) * kHalfShift);
  return reinterpret(size | (word & kHalfSign) * kUpperHalf).cast(dtype);
}

}  // namespace fusible::formulas
