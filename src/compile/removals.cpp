#include "compile/removals.h"

#include <algorithm>
#include <array>

#include "ops/control.h"
#include "ops/subgraph.h"
#include "passes/node_kinds.h"

namespace fusible {
namespace {

// One node of the model may have become several here. The last of these that fits any of them is its reason.
enum Reason : std::uint8_t { kSkipped, kConstant, kIdle, kUnused, kLayout, kSizes, kFolded, kBranch, kLoop };
constexpr std::array kReasons{"its branch is not taken here, or only passes values on",
                              "it depends on constants alone, and is done once, at load",
                              "changes no value",
                              "no output needs it",
                              "it is a layout, which became the strides of its neighbours",
                              "it computes sizes, which the host works out once for each shape",
                              "it was folded into its neighbours",
                              "its condition follows from the shapes, so the host chooses without waiting",
                              "its steps need no host between them"};

using Reasons = std::map<std::string, Reason>;

std::vector<Reason> find_reasons(const Graph& graph) {
  const std::vector<bool> is_constant = find_constant_nodes(graph);
  const std::vector<bool> is_live = find_live_nodes(graph);
  std::vector<Reason> reasons;
  for (const Node& node : graph.nodes()) {
    const std::size_t i = reasons.size();
    if (ops::is_control(node.op)) {
      reasons.push_back(node.regions.empty() ? kSizes : node.op.as<ops::Loop>() != nullptr ? kLoop : kBranch);
      continue;
    }
    const auto is_known = [&](Value input) { return reasons[input.node] == kSizes || is_constant[input.node]; };
    const bool is_integral = !is_constant[i] && !node.inputs.empty() && !is_float(node.types[0].dtype);
    const bool is_size =
        node.op.as<ops::SizeList>() != nullptr || (is_integral && std::ranges::all_of(node.inputs, is_known));
    const bool is_idle = node.op.as<ops::Reshape>() != nullptr && graph.type(node.inputs[0]) == node.types[0];
    const bool is_layout = is_view(node.op) || node.op.as<ops::Concat>() != nullptr;
    reasons.push_back(is_size          ? kSizes
                      : is_constant[i] ? kConstant
                      : is_idle        ? kIdle
                      : !is_live[i]    ? kUnused
                      : is_layout      ? kLayout
                                       : kFolded);
  }
  return reasons;
}

// Whether any node is in the log, besides the `owner` of the graph and the recipes that it may share with others.
bool is_logged(const Graph& graph, const Node& owner, const RemovalLog& log) {
  const auto is_own = [&](const std::string& source) {
    return log.contains(source) && std::ranges::count(owner.sources, source) == 0;
  };
  const std::vector<bool> is_recipe = find_recipes(graph);
  for (std::size_t i = 0; const Node& node : graph.nodes()) {
    if (!is_recipe[i++] && std::ranges::any_of(node.sources, is_own)) return true;
    if (std::ranges::any_of(node.regions, [&](const Graph& region) { return is_logged(region, owner, log); }))
      return true;
  }
  return false;
}

void add_reasons(const Graph& graph, const RemovalLog& log, bool is_skipped, Reasons& reasons) {
  const std::vector<Reason> own = find_reasons(graph);
  for (std::size_t i = 0; const Node& node : graph.nodes()) {
    const Reason reason = own[i++];
    for (const std::string& source : node.sources)
      reasons[source] = std::max(reasons[source], is_skipped ? kSkipped : reason);
    for (const Graph& region : node.regions)
      add_reasons(region, log, is_skipped || (reason == kBranch && !is_logged(region, node, log)), reasons);
  }
}

void complete_log(const Graph& graph, RemovalLog& log) {
  Reasons reasons;
  add_reasons(graph, log, /*is_skipped=*/false, reasons);
  for (const auto& [source, reason] : reasons) log.emplace(source, kReasons.at(reason));
}

}  // namespace

RemovalLog explain_removals(const Graph& imported, const FusedModel& model, RemovalLog log) {
  complete_log(imported, log);
  for (const Region& region : model.regions) {
    if (region.runs_at_load()) continue;
    for (const std::string& source : region.sources) log.erase(source);
  }
  return log;
}

std::vector<Removal> group_removals(const RemovalLog& log) {
  std::map<std::string, std::vector<std::string>> by_reason;
  for (const auto& [source, reason] : log) by_reason[reason].push_back(source);
  std::vector<Removal> removals;
  removals.reserve(by_reason.size());
  for (auto& [reason, sources] : by_reason) removals.push_back({reason, std::move(sources)});
  return removals;
}

void list_absent_nodes(const Graph& with_control, const Origins& origins, PlanReport& plan) {
  RemovalLog log = origins.dropped;
  for (const auto& [reason, sources] : plan.removed) {
    for (const std::string& source : sources) log.emplace(source, reason);
  }
  // For now, so that the log shows which branches are in the plan.
  for (const StepReport& step : plan.steps) {
    for (const std::string& source : step.sources) log.try_emplace(source);
  }
  complete_log(with_control, log);
  for (const StepReport& step : plan.steps) {
    for (const std::string& source : step.sources) log.erase(source);
  }
  plan.removed = group_removals(log);
}

}  // namespace fusible
