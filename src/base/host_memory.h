#pragma once

#include <cstddef>

namespace fusible {

/// The machine's memory, or its container's limit where that is less.
std::size_t host_memory_bytes();

}  // namespace fusible
