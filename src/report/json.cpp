#include <nlohmann/json.hpp>

#include "fusible/report.h"

namespace fusible {
namespace {

using Json = nlohmann::ordered_json;

Json describe(const StepReport& step) {
  return {{"name", step.name},           {"kind", step.kind},     {"signature", step.signature},
          {"precision", step.precision}, {"kernel", step.kernel}, {"sources", step.sources},
          {"flops", step.flops},         {"bytes", step.bytes},   {"predicted_us", step.predicted_us},
          {"bound", step.bound},         {"notes", step.notes}};
}

Json describe(const Removal& removal) { return {{"reason", removal.reason}, {"sources", removal.sources}}; }

template <class T>
Json describe(const std::vector<T>& items) {
  Json list = Json::array();
  for (const T& item : items) list.push_back(describe(item));
  return list;
}

}  // namespace

std::string to_json(const PlanReport& plan) {
  const Json json{{"target", plan.target},
                  {"parameters", plan.parameters},
                  {"flops", plan.flops},
                  {"predicted_us", plan.predicted_us},
                  {"workspace_bytes", plan.workspace_bytes},
                  {"weight_bytes", plan.weight_bytes},
                  {"steps", describe(plan.steps)},
                  {"removed", describe(plan.removed)}};
  // A model's names need not be UTF-8.
  return json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

}  // namespace fusible
