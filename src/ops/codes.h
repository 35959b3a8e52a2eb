// Formulas that make and read the codes of quantized tensors.
#pragma once

#include "ops/expression.h"

namespace fusible::formulas {

/// As ONNX's Cast, whose `saturate` says what a float8 does out of range.
Expr cast_to(Expr x, DType dtype, bool saturates);

/// `x / scale`, for a quotient that is then rounded to a code.
inline Expr divide_by_scale(Expr x, Expr scale) { return Expr::apply(Opcode::kDivideByScale, {x, scale}); }

/// Infinite for a scale of 0, whose block then gets codes of 0.
Expr as_divisor(Expr scale);

/// The scale of a block with this largest magnitude, before it is rounded to E4M3.
Expr nvfp4_scale(Expr peak, Expr global);

/// The 4-bit element that has these bits, which are a uint8 below 16.
Expr from_bits(Expr bits, DType dtype);

/// The bits of a float of 16 bits or more, as an unsigned integer. An integer stays as it is.
Expr as_bits(Expr x);
/// The inverse of `as_bits`, from an integer of the type's width.
Expr with_bits(Expr bits, DType dtype);

}  // namespace fusible::formulas
