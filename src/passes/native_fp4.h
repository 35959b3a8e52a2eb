// NVFP4 products on the FP4 tensor cores of Blackwell, through the library.
#pragma once

#include <array>
#include <string>

#include "passes/region.h"

namespace fusible {

/// How much the library does. A build goes down this list until a card passes its check.
enum class NativeFp4 : std::uint8_t {
  kFused,  // The product, and a bias, a ReLU and the next quantizer where that is all that follows.
  kApart,  // The product alone. One pass does the rest.
  kOff,
};

/// Makes an anchor::Fp4Product of each product of NVFP4 by NVFP4 that has many rows, and has its operands stored as the
/// library reads them. Such products get the `note`, if there is one, even with kOff.
void use_fp4_cores(FusedModel& model, NativeFp4 level, const std::string& note);

/// Codes [1, rows, K] and scales [1, rows, K / 16].
using Fp4Operand = std::array<Access, 2>;

/// The same elements over the domain of a quantizer, which has a block in each row.
Fp4Operand as_blocks(const Fp4Operand& both);

}  // namespace fusible
