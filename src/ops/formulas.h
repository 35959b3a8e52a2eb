// Elementwise functions that have no opcode of their own.
#pragma once

#include "ops/expression.h"

namespace fusible::formulas {

Expr relu(Expr x);
Expr leaky_relu(Expr x, Expr slope);
Expr thresholded_relu(Expr x, double threshold);
Expr elu(Expr x, double alpha);
Expr hard_sigmoid(Expr x, double slope, double offset);
Expr softsign(Expr x);
Expr gelu(Expr x);
Expr gelu_tanh(Expr x);
/// Along the row.
Expr softmax(Expr x);
Expr log_softmax(Expr x);

/// log(1 + x).
Expr log1p(Expr x);
Expr atan(Expr x);
Expr asin(Expr x);
Expr acos(Expr x);
Expr sinh(Expr x);
Expr cosh(Expr x);
Expr asinh(Expr x);
Expr acosh(Expr x);
Expr atanh(Expr x);

/// -1, 0 or 1; NaN stays NaN.
Expr sign(Expr x);
/// The remainder with the divisor's sign.
Expr floored_remainder(Expr a, Expr b);
/// In the base's type, for a base and an exponent of any types.
Expr power(Expr base, Expr exponent);
/// For an unsigned exponent, in its type. 0 where the result does not fit.
Expr power_of_two(Expr exponent);

}  // namespace fusible::formulas
