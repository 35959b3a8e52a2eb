#pragma once

#include "compile/lower.h"
#include "fusible/report.h"

namespace fusible {

PlanReport describe(const LoweredModel& model, std::span<const Step> steps, const Sizes& sizes);

}  // namespace fusible
