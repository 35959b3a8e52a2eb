// Chooses among the alternatives of each region. It never chooses precision.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/cache.h"
#include "compile/lower.h"

namespace fusible {

struct Tuner {
  const LoweredModel& model;
  Cache& cache;
  /// The kind of GPU whose measurements count.
  std::string measured_on;
  /// Without one, a region that has not been measured before gets the cost model's choice.
  Backend* backend = nullptr;
  std::span<void* const> constants{};

  std::vector<Step> choose_steps(const Sizes& sizes) const;
};

}  // namespace fusible
