// What the rules for products and for attention share.
#pragma once

#include "passes/rewriter.h"

namespace fusible {

/// The 16-bit value of which `value`, through any layouts, is a cast to float32. Otherwise `value`.
Value without_widening(Rewriter& rw, Value value);

/// `value` without the constant factors that it has, through any layouts. Multiplies `scale` by them.
Value without_scale(Rewriter& rw, Value value, double& scale, int most_factors = 8);

}  // namespace fusible
