#include "compile/lower.h"

#include <algorithm>

#include "passes/canonicalize.h"
#include "passes/fuse.h"
#include "passes/node_kinds.h"
#include "passes/precision.h"
#include "passes/quantization.h"

namespace fusible {
namespace {

RemovalLog explain_removals(const Graph& imported, const FusedModel& model, RemovalLog log) {
  const std::vector<bool> is_constant = find_constant_nodes(imported);
  for (std::size_t i = 0; i < is_constant.size(); ++i) {
    const Node& node = imported.nodes()[i];
    const bool is_layout = is_view(node.op) || node.op.as<ops::Concat>() != nullptr;
    const bool is_size = node.op.as<ops::SizeList>() != nullptr;
    const char* reason = is_size          ? "it computes sizes, which the host works out once for each shape"
                         : is_constant[i] ? "it depends on constants alone, and is done once, at load"
                         : is_layout      ? "it is a layout, which became the strides of its neighbours"
                                          : "no output needs it";
    for (const std::string& source : node.sources) log.emplace(source, reason);
  }
  for (const Region& region : model.regions) {
    if (region.runs_at_load()) continue;
    for (const std::string& source : region.sources) log.erase(source);
  }
  return log;
}

}  // namespace

std::vector<bool> LoweredModel::buffers_in_calls() const {
  std::vector<bool> used(buffers.size());
  for (const std::vector<Decomposition>& decompositions : call_regions) {
    for (const Access* access : decompositions[0][0].accesses()) {
      if (access->buffer >= 0) used[access->buffer] = true;
    }
  }
  return used;
}

LoweredModel lower(const Graph& graph, Precision precision, const Target& target, bool rounds_as_gpu) {
  RemovalLog log;
  const bool keeps_roundings = precision == Precision::kStrict;
  const Graph plain = lower_quantization(graph, log,
                                         {.keeps_roundings = keeps_roundings,
                                          .frees_probabilities = precision >= Precision::kFast,
                                          .has_fp8 = !target.is_gpu() || target.has_fp8()});
  const Graph canonical = merge_maps(canonicalize(plain, log, keeps_roundings), log, keeps_roundings);
  Graph merged = merge_products(canonical, log);
  FusedModel model = fuse(merged, keeps_roundings);
  const auto recurs = [](const Region& region) { return region.as<anchor::Recurrence>() != nullptr; };
  require(!rounds_as_gpu || std::ranges::none_of(model.regions, recurs),
          "the CPU cannot round a recurrent layer as a GPU does; leave out the target, or use a GPU");
  if (target.is_gpu() || rounds_as_gpu) prepare_operands(model, precision);

  LoweredModel lowered{.target = target, .removed = explain_removals(graph, model, std::move(log))};
  std::vector<Region> in_calls;
  for (Region& region : model.regions) {
    region.exact = precision == Precision::kStrict;
    (region.runs_at_load() ? lowered.load_regions : in_calls).push_back(region);
  }
  lowered.call_regions = decompose(in_calls, target, model);
  lowered.buffers = std::move(model.buffers);
  lowered.fused_graph = std::move(merged);
  return lowered;
}

}  // namespace fusible
