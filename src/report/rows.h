// A plan's steps, gathered in the two ways that reports show them.
#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "fusible/report.h"

namespace fusible::report {

/// Steps that run one kernel on one problem, for layers whose names differ only in their numbers.
struct Row {
  /// Places in the plan.
  std::vector<int> steps;
  /// With ranges for the numbers that differ, as in "/layers.{0..11}/linear1".
  std::string name{}, layer{};
  /// Of all its steps together.
  double time_us = 0;

  double time_of_one_us() const { return time_us / static_cast<double>(steps.size()); }
};

Row make_row(const PlanReport& plan, std::vector<int> steps);
/// In the order of their first steps.
std::vector<Row> fold_steps(const PlanReport& plan);

enum class Group : std::uint8_t { kProducts, kAttention, kRecurrence, kOverhead, kOther };
constexpr std::array<std::string_view, 5> kGroupNames{
    "products", "attention", "recurrence", "casts, copies and quantizing passes", "norms, activations and the rest"};

Group group_of(const StepReport& step);

struct GroupTotal {
  std::string_view name;
  int steps = 0;
  double time_us = 0, flops = 0, bytes = 0;
};

/// For each `Group`.
using GroupTotals = std::array<GroupTotal, kGroupNames.size()>;

GroupTotals total_groups(const PlanReport& plan);

inline bool is_tensorrt(const PlanReport& plan) { return plan.target == "tensorrt"; }

}  // namespace fusible::report
