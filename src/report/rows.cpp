#include "report/rows.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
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

// Exporters number all but the first of a name: "/LSTM", "/LSTM_1".
std::string family_of(std::string_view layer) {
  std::string family;
  for (int i = 0; const std::string_view part : split_at_numbers(layer)) {
    if (i++ % 2 == 0) {
      family += part;
    } else if (family.ends_with('_')) {
      family.pop_back();
    }
  }
  return family;
}

// "{0..6,8..11}", or only the ends if there are many gaps.
std::string span_numbers(std::vector<std::string_view> numbers) {
  constexpr std::size_t kMostRuns = 3;
  std::ranges::sort(numbers, {}, [](std::string_view number) { return std::pair(number.size(), number); });
  numbers.erase(std::ranges::unique(numbers).begin(), numbers.end());
  if (numbers.size() == 1) return std::string(numbers[0]);
  const auto value_at = [&](std::size_t i) {
    std::uint64_t value = 0;
    std::from_chars(numbers[i].begin(), numbers[i].end(), value);
    return value;
  };
  std::vector<std::string> runs;
  for (std::size_t first = 0, i = 0; i < numbers.size(); ++i) {
    if (i + 1 < numbers.size() && value_at(i + 1) == value_at(i) + 1) continue;
    runs.push_back(first == i ? std::string(numbers[i]) : fmt::format("{}..{}", numbers[first], numbers[i]));
    first = i + 1;
  }
  return runs.size() <= kMostRuns ? fmt::format("{{{}}}", fmt::join(runs, ","))
                                  : fmt::format("{{{}..{}}}", numbers.front(), numbers.back());
}

std::string span_names(const PlanReport& plan, std::span<const int> steps, std::string StepReport::* member) {
  const std::string& first = plan.steps[steps.front()].*member;
  const std::string pattern = without_numbers(first);
  std::vector<std::vector<std::string_view>> columns(split_at_numbers(first).size());
  for (const int step : steps) {
    const std::string& name = plan.steps[step].*member;
    if (without_numbers(name) != pattern) return fmt::format("{} .. {}", first, plan.steps[steps.back()].*member);
    for (std::size_t i = 0; const std::string_view part : split_at_numbers(name)) columns[i++].push_back(part);
  }
  std::string name;
  for (std::size_t i = 0; i < columns.size(); ++i)
    name += i % 2 == 0 ? std::string(columns[i][0]) : span_numbers(columns[i]);
  return name;
}

bool only_converts(const StepReport& step) {
  const auto converts = [](std::string_view name) { return name.starts_with("cast") || name.ends_with("quantize"); };
  return !step.fused.empty() && std::ranges::all_of(step.fused, converts);
}

}  // namespace

Row make_row(const PlanReport& plan, std::vector<int> steps) {
  Row row{{}, span_names(plan, steps, &StepReport::name), span_names(plan, steps, &StepReport::layer)};
  row.steps = std::move(steps);
  for (const int step : row.steps) row.time_us += plan.steps[step].time_us();
  return row;
}

std::vector<Row> fold_steps(const PlanReport& plan) {
  std::vector<Row> rows;
  std::map<std::tuple<std::string, std::string_view, std::string_view, std::string_view>, std::size_t> places;
  for (int i = 0; const StepReport& step : plan.steps) {
    std::string layer = family_of(step.layer);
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

GroupTotals total_groups(const PlanReport& plan) {
  GroupTotals totals;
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
