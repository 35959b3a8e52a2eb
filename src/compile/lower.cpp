#include "compile/lower.h"

#include <algorithm>
#include <ranges>

#include "compile/parameters.h"
#include "compile/removals.h"
#include "passes/block_scaled.h"
#include "passes/canonicalize.h"
#include "passes/dynamic_fp8.h"
#include "passes/fuse.h"
#include "passes/join_quantizers.h"
#include "passes/order_nodes.h"
#include "passes/packed_weights.h"
#include "passes/precision.h"
#include "passes/quantization.h"
#include "passes/recurrences.h"

namespace fusible {

std::vector<bool> LoweredModel::buffers_in_calls() const {
  std::vector<bool> used(buffers.size());
  for (const std::vector<Decomposition>& decompositions : call_regions) {
    for (const Region& region : decompositions | std::views::join) {
      for (const Access* access : region.accesses()) {
        if (access->buffer >= 0) used[access->buffer] = true;
      }
    }
  }
  return used;
}

LoweredModel lower(const Graph& graph, Precision precision, const Target& target, bool rounds_as_gpu, NativeFp4 fp4,
                   const std::string& fp4_note) {
  RemovalLog log;
  const bool keeps_roundings = precision == Precision::kStrict, has_codes = is_quantized(graph);
  std::optional<Graph> plain = roll_up_cells(graph, log);
  if (has_codes) {
    plain = lower_quantization(plain ? *plain : graph, log,
                               {.keeps_roundings = keeps_roundings,
                                .frees_probabilities = precision >= Precision::kFast,
                                .has_fp8 = !target.is_gpu() || target.has_fp8(),
                                .has_fp4 = target.has_fp4()});
  }
  const Graph canonical = merge_maps(canonicalize(plain ? *plain : graph, log, keeps_roundings), log, keeps_roundings);
  Graph merged = order_nodes(merge_products(split_maps(canonical, log, keeps_roundings), log), log);
  FusedModel model = fuse(merged, {.keeps_roundings = keeps_roundings, .reads_images = target.is_gpu()});
  if (precision == Precision::kFp8 && !has_codes && (target.has_fp8() || rounds_as_gpu)) quantize_large_products(model);
  if (target.is_gpu() || rounds_as_gpu) prepare_operands(model, precision);
  if (has_codes && target.has_fp4()) use_fp4_cores(model, fp4, fp4_note);
  if (target.is_gpu()) join_quantizers(model);

  LoweredModel lowered{.target = target, .removed = explain_removals(graph, model, std::move(log))};
  std::vector<Region> in_calls;
  for (Region& region : model.regions) {
    region.exact = precision == Precision::kStrict;
    if (!region.runs_at_load()) in_calls.push_back(region);
  }
  lowered.call_regions = decompose(in_calls, target, model);
  if (has_codes && target.is_gpu()) offer_packed_weights(model, lowered.call_regions);
  std::ranges::copy_if(model.regions, std::back_inserter(lowered.load_regions), &Region::runs_at_load);
  lowered.buffers = std::move(model.buffers);
  if (has_codes) drop_unused_constants(lowered.load_regions, lowered.buffers_in_calls());
  lowered.parameters = count_parameters(graph);
  lowered.fused_graph = std::move(merged);
  return lowered;
}

}  // namespace fusible
