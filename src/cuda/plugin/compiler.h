#pragma once

#include "cuda/plugin.h"

namespace fusible::cuda {

/// Threads may call it at once.
MachineCode compile_source(const std::string& source, const std::string& architecture);

/// The same, or from the cache.
std::string find_or_compile(const std::string& source, const std::string& architecture, Cache& cache);

}  // namespace fusible::cuda
