#pragma once

#include <optional>
#include <string>

#include "kernels/family.h"

namespace fusible {

/// Why `wgmma` cannot be used.
std::optional<std::string> wgmma_refusal(const Target& target, Operand operand);

/// Whether the stride of its last axis but one may be 0, which the copy engine does not take.
bool may_repeat_rows(const Access& operand);

/// Where A is. In the last case B's rows run along the columns of the result, and not along K.
enum class FirstOperand : std::uint8_t { kShared, kRegisters, kRegistersWithTransposedB };

/// Defines `wgmma<Adds>(sums, a, b)` for 64 rows and these columns. The instruction lists each register of the sums, so
/// their number cannot be a template's parameter.
std::string write_wgmma(int64_t columns, Operand operand, FirstOperand first);

}  // namespace fusible
