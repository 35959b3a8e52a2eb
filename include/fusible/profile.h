#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "fusible/timing.h"

namespace fusible {

/// The engine's plan at the shapes of these inputs, with each step measured inside the real launch.
FUSIBLE_API PlanReport profile(const Engine& engine, const NamedTensors& inputs, const TimingOptions& options = {});

/// A trace for Perfetto and chrome://tracing.
FUSIBLE_API std::string to_trace(const PlanReport& plan);

}  // namespace fusible
