#include "compile/lower.h"

#include <algorithm>

#include "compile/removals.h"
#include "passes/canonicalize.h"
#include "passes/fuse.h"
#include "passes/precision.h"
#include "passes/quantization.h"

namespace fusible {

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
