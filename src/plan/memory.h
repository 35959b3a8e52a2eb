#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace fusible {

/// Memory that must hold its content from step `first` to step `last`.
struct Lifetime {
  std::size_t bytes = 0;
  int first = 0, last = 0;
};

struct MemoryPlan {
  /// For each lifetime. They are multiples of 256.
  std::vector<std::size_t> offsets;
  std::size_t bytes = 0;
};

/// Lets lifetimes that do not overlap share memory.
MemoryPlan plan_memory(std::span<const Lifetime> lifetimes);

}  // namespace fusible
