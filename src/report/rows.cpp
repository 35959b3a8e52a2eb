#include "report/rows.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

namespace fusible::report {
namespace {

constexpr std::string_view kDigits = "0123456789";

// Text and numbers in turn, starting and ending with text, which may be empty.
std::vector<std::string_view> split_at_numbers(std::string_view name) {
  std::vector<std::string_view> parts;
  while (!name.empty() || parts.size() % 2 == 0) {
    const std::size_t end = parts.size() % 2 == 0 ? name.find_first_of(kDigits) : name.find_first_not_of(kDigits);
    name.remove_prefix(parts.emplace_back(name.substr(0, end)).size());
  }
  return parts;
}

std::string without_numbers(std::string_view name) {
  std::string pattern;
  for (int i = 0; const std::string_view part : split_at_numbers(name)) pattern += i++ % 2 == 0 ? part : "0";
  return pattern;
}

std::string span_names(std::string_view first, std::string_view last) {
  if (without_numbers(first) != without_numbers(last)) return fmt::format("{} .. {}", first, last);
  const std::vector<std::string_view> ends = split_at_numbers(last);
  std::string name;
  for (int i = 0; const std::string_view start : split_at_numbers(first)) {
    const std::string_view end = ends[i++];
    name += start == end ? std::string(start) : fmt::format("{{{}..{}}}", start, end);
  }
  return name;
}

bool only_converts(const StepReport& step) {
  const auto converts = [](std::string_view name) { return name.starts_with("cast") || name.ends_with("quantize"); };
  return !step.fused.empty() && std::ranges::all_of(step.fused, converts);
}

}  // namespace

Row make_row(const PlanReport& plan, std::vector<int> steps) {
  const StepReport& first = plan.steps[steps.front()];
  const StepReport& last = plan.steps[steps.back()];
  Row row{std::move(steps), span_names(first.name, last.name), span_names(first.layer, last.layer)};
  for (const int step : row.steps) row.time_us += plan.steps[step].time_us();
  return row;
}

std::vector<Row> fold_steps(const PlanReport& plan) {
  std::vector<Row> rows;
  std::map<std::tuple<std::string, std::string_view, std::string_view, std::string_view>, std::size_t> places;
  for (int i = 0; const StepReport& step : plan.steps) {
    std::string layer = without_numbers(step.layer);
    // TensorRT's layers have no signatures, so those of about one time count as alike.
    if (is_tensorrt(plan)) layer += fmt::format(" {:.0f}", 2 * std::log2(step.time_us()));
    const auto [place, is_new] = places.try_emplace({layer, step.signature, step.precision, step.kernel}, rows.size());
    if (is_new) rows.emplace_back();
    rows[place->second].steps.push_back(i++);
  }
  for (Row& row : rows) row = make_row(plan, std::move(row.steps));
  return rows;
}

Group group_of(const StepReport& step) {
  if (step.kind == "gemm" || step.kind == "conv") return Group::kProducts;
  if (step.kind == "attention") return Group::kAttention;
  if (step.kind == "rnn") return Group::kRecurrence;
  return step.kind == "copy" || (step.kind != "gather" && only_converts(step)) ? Group::kOverhead : Group::kOther;
}

std::array<GroupTotal, kGroupNames.size()> total_groups(const PlanReport& plan) {
  std::array<GroupTotal, kGroupNames.size()> totals;
  for (std::size_t i = 0; i < totals.size(); ++i) totals.at(i).name = kGroupNames.at(i);
  for (const StepReport& step : plan.steps) {
    GroupTotal& total = totals.at(static_cast<std::size_t>(group_of(step)));
    ++total.steps;
    total.time_us += step.time_us();
    total.flops += step.flops;
    total.bytes += step.bytes;
  }
  return totals;
}

}  // namespace fusible::report
