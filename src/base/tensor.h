#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "base/dtype.h"
#include "base/integers.h"

namespace fusible {

constexpr int kMaxRank = 16;

/// Refuses a negative size, and a count that overflows.
int64_t element_count(std::span<const int64_t> shape);

/// "[32, 60, 293]".
std::string to_string(std::span<const int64_t> shape);

/// Uninitialised and aligned for any vector. Refuses more than the machine has.
std::shared_ptr<void> allocate_host(std::size_t bytes);

}  // namespace fusible
