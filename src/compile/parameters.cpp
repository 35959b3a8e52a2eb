#include "compile/parameters.h"

#include <numeric>

#include "ops/quantization.h"
#include "ops/sources.h"
#include "passes/rewriter.h"

namespace fusible {

int64_t count_parameters(const Graph& imported) {
  const std::vector<bool> is_live = find_live_nodes(imported);
  std::vector<int64_t> counts;
  for (const Node& node : imported.nodes()) {
    const auto* constant = node.op.as<ops::Constant>();
    const DType dtype = constant != nullptr ? constant->value.dtype : DType::kBool;
    const bool is_weight = (is_float(dtype) || (is_integer(dtype) && size_of(dtype) == 1)) &&
                           constant->value.count() > 1 && is_live[counts.size()];
    counts.push_back(is_weight ? constant->value.count() : 0);
    if (node.op.as<ops::Unpack>() != nullptr) counts[node.inputs[0].node] = product(node.types[0].shape).value();
  }
  return std::reduce(counts.begin(), counts.end());
}

}  // namespace fusible
