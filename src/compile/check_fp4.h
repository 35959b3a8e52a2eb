// Native FP4 depends on the library and the card, so a build tries each such step before it trusts it.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "compile/lower.h"

namespace fusible {

/// Why the model's native FP4 steps cannot stay: the library refuses one, or its results on random inputs differ from
/// those of the 16-bit path.
std::optional<std::string> find_fp4_fault(const LoweredModel& model, Backend& backend, std::span<void* const> constants,
                                          const Sizes& sizes);

}  // namespace fusible
