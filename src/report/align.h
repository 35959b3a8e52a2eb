#pragma once

#include "fusible/compare.h"

namespace fusible::report {

/// Pairs the steps of two plans, by layer where the names agree and else by what they compute. Every step is in one
/// difference, and repeated layers share one.
std::vector<Difference> align(const PlanReport& first, const PlanReport& second);

/// What sets two steps apart, such as "fp32 against fp16".
std::string contrast(const StepReport& a, const StepReport& b);

}  // namespace fusible::report
