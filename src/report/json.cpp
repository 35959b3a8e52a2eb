#include "report/json.h"

#include <algorithm>

#include "base/error.h"
#include "report/rows.h"

namespace fusible {
namespace report {
namespace {

template <class T, class Report>
concept Is = std::same_as<std::remove_const_t<T>, Report>;

// These lists drive both writing and reading.

void for_each_field(Is<StepReport> auto& step, const auto& visit) {
  visit("name", step.name);
  visit("layer", step.layer);
  visit("kind", step.kind);
  visit("signature", step.signature);
  visit("precision", step.precision);
  visit("kernel", step.kernel);
  visit("sources", step.sources);
  visit("fused", step.fused);
  visit("after", step.after);
  visit("flops", step.flops);
  visit("bytes", step.bytes);
  visit("dependent_steps", step.dependent_steps);
  visit("limit_us", step.limit_us);
  visit("predicted_us", step.predicted_us);
  visit("bound", step.bound);
  visit("notes", step.notes);
}

void for_each_field(Is<Removal> auto& removal, const auto& visit) {
  visit("reason", removal.reason);
  visit("sources", removal.sources);
}

void for_each_field(Is<PlanReport> auto& plan, const auto& visit) {
  visit("target", plan.target);
  visit("is_estimate", plan.is_estimate);
  visit("flops_per_us", plan.flops_per_us);
  visit("bytes_per_us", plan.bytes_per_us);
  visit("parameters", plan.parameters);
  visit("flops", plan.flops);
  visit("predicted_us", plan.predicted_us);
  visit("workspace_bytes", plan.workspace_bytes);
  visit("weight_bytes", plan.weight_bytes);
}

Json write_fields(const auto& report) {
  Json json;
  for_each_field(report, [&](const char* name, const auto& field) { json[name] = field; });
  return json;
}

template <class Report>
Report read_fields(const Json& json) {
  Report report;
  for_each_field(report, [&](const char* name, auto& field) { json.at(name).get_to(field); });
  return report;
}

Json describe(const StepReport& step, const PlanReport& plan) {
  Json json = write_fields(step);
  if (!step.measured_us) return json;
  const auto share = [](double part, double whole) { return whole > 0 ? part / whole : 0; };
  json["measured_us"] = *step.measured_us;
  json["share"] = share(*step.measured_us, plan.time_us());
  if (step.limit_us > 0) json["share_of_limit"] = share(step.limit_us, *step.measured_us);
  return json;
}

}  // namespace

Json describe(const PlanReport& plan) {
  Json json = write_fields(plan);
  if (plan.measured_us)
    json.update({{"measured_us", *plan.measured_us}, {"runs", plan.runs}, {"device_name", plan.device_name}});
  json["groups"] = json["steps"] = json["removed"] = Json::array();
  for (const GroupTotal& total : total_groups(plan)) {
    json["groups"].push_back({{"name", total.name}, {"steps", total.steps}, {"time_us", total.time_us}});
  }
  for (const StepReport& step : plan.steps) json["steps"].push_back(describe(step, plan));
  for (const Removal& removal : plan.removed) json["removed"].push_back(write_fields(removal));
  return json;
}

PlanReport parse_plan(const Json& json) {
  auto plan = read_fields<PlanReport>(json);
  if (json.contains("measured_us")) {
    plan.measured_us = json.at("measured_us").get<double>();
    json.at("runs").get_to(plan.runs);
    json.at("device_name").get_to(plan.device_name);
  }
  for (const Json& entry : json.at("steps")) {
    auto step = read_fields<StepReport>(entry);
    if (plan.measured_us) step.measured_us = entry.at("measured_us").get<double>();
    require(std::ranges::all_of(step.after, [&](int other) { return 0 <= other && other < std::ssize(plan.steps); }),
            "step {} comes after a step that is not before it", plan.steps.size());
    plan.steps.push_back(std::move(step));
  }
  for (const Json& entry : json.at("removed")) plan.removed.push_back(read_fields<Removal>(entry));
  return plan;
}

}  // namespace report

std::string to_json(const PlanReport& plan) { return report::dump(report::describe(plan)); }

}  // namespace fusible
