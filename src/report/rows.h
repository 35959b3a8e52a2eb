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
  /// Such as "/layers.{0..11}/linear1".
  std::string layer{};
  /// Of all its steps together.
  double time_us = 0;
};

/// In the order of their first steps.
std::vector<Row> fold_steps(const PlanReport& plan);
/// One name for the layers of these steps.
std::string fold_layers(const PlanReport& plan, std::span<const int> steps);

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
std::array<GroupTotal, kGroupNames.size()> total_groups(const PlanReport& plan);

inline bool is_tensorrt(const PlanReport& plan) { return plan.target == "tensorrt"; }

}  // namespace fusible::report
