// A plan or a profile as text.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "fusible/report.h"
#include "fusible/timing.h"
#include "report/format.h"
#include "report/rows.h"
#include "report/tensorrt_names.h"

namespace fusible {
namespace {

using namespace report;

std::string summary(const PlanReport& plan) {
  const std::string runs = plan.runs > 0 ? " over " + counted(plan.runs, "run") : "";
  if (is_tensorrt(plan)) {
    return fmt::format("Profile of a TensorRT engine: {}, {} measured{}\n", counted(std::ssize(plan.steps), "layer"),
                       duration(plan.time_us()), runs);
  }
  const std::string work = fmt::format("{}, {}", counted(std::ssize(plan.steps), "step"), quantity(plan.flops, "FLOP"));
  const std::string predicted = duration(plan.predicted_us) + (plan.is_estimate ? " estimated" : " predicted");
  std::string text = plan.measured_us
                         ? fmt::format("Profile on {}: {}, {} measured{}, {}\n", printable(plan.device_name), work,
                                       duration(*plan.measured_us), runs, predicted)
                         : fmt::format("Plan for {}: {}, {}\n", printable(plan.target), work, predicted);
  text += fmt::format("{} parameters, {} of weights, {} of workspace\n", plan.parameters,
                      quantity(static_cast<double>(plan.weight_bytes), "B"),
                      quantity(static_cast<double>(plan.workspace_bytes), "B"));
  if (plan.is_estimate) text += "Predictions are estimates: this target's rates have not been measured.\n";
  return text;
}

std::string name_slowest(const PlanReport& plan, std::span<const Row> rows) {
  const Row& row = *std::ranges::max_element(rows, {}, &Row::time_of_one_us);
  return fmt::format("The slowest step is {}, at {}, or {} of the time.\n",
                     printable(label_of({.name = row.name, .layer = row.layer})), duration(row.time_of_one_us()),
                     percentage(row.time_of_one_us(), plan.time_us()));
}

// Such a part counts with the rest, which would hide that the profile says little.
std::string tell_undivided(const PlanReport& plan) {
  double time_us = 0;
  for (const StepReport& step : plan.steps) time_us += is_undivided(step.name) ? step.time_us() : 0;
  if (time_us == 0) return "";
  return fmt::format(
      "{} of the time is in ForeignNodes, whose kernels the profile does not tell apart. From TensorRT 10, building "
      "with "
      "--profilingVerbosity=detailed shows them.\n",
      percentage(time_us, plan.time_us()));
}

std::vector<std::string> cells_of(const PlanReport& plan, const Row& row) {
  const StepReport& step = plan.steps[row.steps[0]];
  const auto repeats = static_cast<double>(row.steps.size());
  const auto if_planned = [&](const std::string& cell) { return is_tensorrt(plan) ? "" : cell; };
  return {std::to_string(row.steps[0] + 1),
          repeats > 1 ? fmt::format("x{}", repeats) : "",
          percentage(row.time_us, plan.time_us()),
          plan.measured_us ? duration(row.time_of_one_us()) : "",
          if_planned(duration(step.predicted_us)),
          plan.measured_us && step.limit_us > 0 ? percentage(step.limit_us * repeats, row.time_us) : "",
          step.bound,
          if_planned(quantity(step.flops, "FLOP")),
          if_planned(quantity(step.bytes, "B")),
          step.dependent_steps > 1 ? std::to_string(step.dependent_steps) : "",
          step.kind,
          step.precision,
          if_planned(row.name),
          row.layer};
}

std::string step_table(const PlanReport& plan, std::span<const Row> rows) {
  Table table{{{"#", true},
               {"times", true},
               {"share", true},
               {"measured", true},
               {"predicted", true},
               {"of limit", true},
               {"bound"},
               {"work", true},
               {"traffic", true},
               {"dependent", true},
               {"kind"},
               {"precision"},
               {"step"},
               {"layer"}}};
  for (const Row& row : rows) table.rows.push_back(cells_of(plan, row));
  const bool folds = rows.size() < plan.steps.size();
  return "\n" + table.to_string() +
         (folds ? "A repeated row has the share of all its steps, and the other figures of one.\n" : "");
}

std::string group_table(const PlanReport& plan) {
  Table table{{{"share", true}, {"time", true}, {"steps", true}, {"spent on"}}};
  for (const GroupTotal& total : total_groups(plan)) {
    if (total.steps == 0) continue;
    table.rows.push_back({percentage(total.time_us, plan.time_us()), duration(total.time_us),
                          std::to_string(total.steps), std::string(total.name)});
  }
  return "\n" + table.to_string();
}

std::string detail_line(std::string_view label, std::string_view value) {
  return value.empty() ? "" : fmt::format("    {:<8}{}\n", label, printable(value));
}

std::string details(const PlanReport& plan, const Row& row) {
  const StepReport& first = plan.steps[row.steps[0]];
  std::string lines = detail_line("kernel", first.kernel);
  if (!is_tensorrt(plan)) lines += detail_line("from", list_names(first.sources));
  lines += detail_line("fused", list_names(first.fused, first.fused.size()));
  for (std::set<std::string_view> seen; const int step : row.steps) {
    for (const std::string& note : plan.steps[step].notes) {
      if (seen.insert(note).second) lines += detail_line("note", note);
    }
  }
  const std::string repeats = row.steps.size() > 1 ? fmt::format(" and {} like it", row.steps.size() - 1) : "";
  return lines.empty() ? "" : fmt::format("\nStep {}{}: {}\n{}", row.steps[0] + 1, repeats, printable(row.name), lines);
}

}  // namespace

std::string to_text(const PlanReport& plan) {
  std::vector<Row> rows = fold_steps(plan);
  // By one step, so that a layer which stands out is not buried under the sum of many ordinary ones.
  if (plan.measured_us) std::ranges::stable_sort(rows, std::greater(), &Row::time_of_one_us);
  std::string text = summary(plan);
  if (!plan.measured_us && plan.steps.size() > 1 && plan.time_us() > 0) text += name_slowest(plan, rows);
  if (!rows.empty()) text += step_table(plan, rows) + group_table(plan);
  if (is_tensorrt(plan)) text += tell_undivided(plan);
  for (const Row& row : rows) text += details(plan, row);
  if (!plan.removed.empty()) text += "\nRemoved, at no cost:\n";
  for (const Removal& removal : plan.removed) {
    text += fmt::format("    {}: {}\n", printable(removal.reason), printable(list_names(removal.sources)));
  }
  return text;
}

}  // namespace fusible
