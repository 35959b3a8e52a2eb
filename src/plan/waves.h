// Steps in a row that do not need each other's results run side by side, as one wave.
#pragma once

#include <span>
#include <vector>

#include "plan/backend.h"

namespace fusible {

/// For each step, the number of its wave. They count up from 0.
std::vector<int> find_waves(std::span<const Step> steps, std::span<const LaunchTraits> launches);

}  // namespace fusible
