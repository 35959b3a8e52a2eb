// The reference evaluation: simple, in double precision, and sharing no code with the back ends that it judges.
#pragma once

#include <functional>

#include "ir/graph.h"

namespace fusible {

/// Gets a node's number and its results, with floats as float64.
using Observer = std::function<void(int node, std::span<const Tensor> results)>;

/// Takes host tensors in the order of the graph's inputs. Outputs are rounded to their declared types, and so are
/// the values that enter or leave a branch or a loop. Only a graph without those can be observed.
std::vector<Tensor> evaluate_graph(const Graph& graph, std::span<const Tensor> inputs, const Observer& observe = {});

/// Evaluates one node on host tensors. Floats come back as float64.
std::vector<Tensor> evaluate_node(const Node& node, std::span<const Tensor> inputs, std::span<const int64_t> sizes);

}  // namespace fusible
