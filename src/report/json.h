#pragma once

#include <nlohmann/json.hpp>

#include "fusible/compare.h"
#include "fusible/verify.h"

namespace fusible::report {

using Json = nlohmann::ordered_json;

Json describe(const PlanReport& plan);
Json describe(const Comparison& comparison);
Json describe(const Verification& verification);
/// Reads the description of a plan.
PlanReport parse_plan(const Json& json);

/// In ASCII. A model's names need not be UTF-8.
inline std::string dump(const Json& json, int indent = 2) {
  return json.dump(indent, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

}  // namespace fusible::report
