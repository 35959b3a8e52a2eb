// Proves that a score program masks the keys that come after each query.
#pragma once

#include "passes/view_chain.h"

namespace fusible {

/// If the score of query i and key j is masked wherever j > i + offset, returns that offset, and leaves in `score` what
/// it gives elsewhere. The mask may be a constant triangle, or a comparison of positions.
/// `inputs` are the program's, over `shape`, which is [..., queries, keys]. `sum` is the number of the one that is the
/// product.
std::optional<Dim> remove_causal_mask(const Graph& graph, Program& score, std::span<const ViewChain> inputs, int sum,
                                      const Dims& shape);

}  // namespace fusible
