#include "compile/removals.h"

#include <algorithm>
#include <array>

#include "passes/node_kinds.h"

namespace fusible {
namespace {

// One node of the model may have become several here. The last of these that fits any of them is its reason.
enum Reason : std::uint8_t { kConstant, kIdle, kUnused, kLayout, kSizes, kFolded };
constexpr std::array kReasons{"it depends on constants alone, and is done once, at load",
                              "changes no value",
                              "no output needs it",
                              "it is a layout, which became the strides of its neighbours",
                              "it computes sizes, which the host works out once for each shape",
                              "it was folded into its neighbours"};

}  // namespace

RemovalLog explain_removals(const Graph& imported, const FusedModel& model, RemovalLog log) {
  const std::vector<bool> is_constant = find_constant_nodes(imported);
  const std::vector<bool> is_live = find_live_nodes(imported);
  std::vector<bool> is_size;
  std::map<std::string, Reason> reasons;
  for (const Node& node : imported.nodes()) {
    const std::size_t i = is_size.size();
    const auto is_known = [&](Value input) { return is_size[input.node] || is_constant[input.node]; };
    const bool is_integral = !is_constant[i] && !node.inputs.empty() && !is_float(node.types[0].dtype);
    is_size.push_back(node.op.as<ops::SizeList>() != nullptr ||
                      (is_integral && std::ranges::all_of(node.inputs, is_known)));
    const bool is_idle = node.op.as<ops::Reshape>() != nullptr && imported.type(node.inputs[0]) == node.types[0];
    const bool is_layout = is_view(node.op) || node.op.as<ops::Concat>() != nullptr;
    const Reason reason = is_size[i]       ? kSizes
                          : is_constant[i] ? kConstant
                          : is_idle        ? kIdle
                          : !is_live[i]    ? kUnused
                          : is_layout      ? kLayout
                                           : kFolded;
    for (const std::string& source : node.sources) reasons[source] = std::max(reasons[source], reason);
  }
  for (const auto& [source, reason] : reasons) log.emplace(source, kReasons.at(reason));
  for (const Region& region : model.regions) {
    if (region.runs_at_load()) continue;
    for (const std::string& source : region.sources) log.erase(source);
  }
  return log;
}

}  // namespace fusible
