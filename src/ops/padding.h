#pragma once

#include "ops/builder.h"

namespace fusible {

// Both take an amount for each axis. A negative one removes elements.

/// `fill` is a scalar of the type of `x`.
Value add_constant_padding(Builder& b, Value x, const Dims& before, const Dims& after, Value fill);

/// What lies beyond a b c: a a | c c, or c b | b a, or b c | a b.
enum class Border : std::uint8_t { kEdge, kReflect, kWrap };

Value add_repeating_padding(Builder& b, Value x, const Dims& before, const Dims& after, Border border);

}  // namespace fusible
