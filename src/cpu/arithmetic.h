// A loop over a tile for each instruction of ir/program.h.
#pragma once

#include "cpu/simd/kernels.h"
#include "ir/program.h"

namespace fusible::cpu {

/// The type in which tiles hold values of `dtype`.
constexpr DType held_as(DType dtype) { return computed_as(dtype); }

/// For an opcode after kCast, whose last operand is held as `dtype`.
Loop find_loop(Opcode opcode, DType dtype);

/// Converts as `convert` in base/scalar.h does.
Loop find_conversion(DType from, DType to);

}  // namespace fusible::cpu
