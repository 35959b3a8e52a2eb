#pragma once

#include <memory>
#include <vector>

#include "compile/lower.h"

namespace fusible {

/// For each buffer, its memory on the device if it is a constant that calls read. Derived ones are computed here.
std::vector<std::shared_ptr<void>> load_constants(const LoweredModel& model, Backend& backend, const Sizes& any_sizes);

std::vector<void*> addresses_of(std::span<const std::shared_ptr<void>> memory);

}  // namespace fusible
