// The text form of a graph, for dumps, tests and the engine file:
//
//   graph symbols=["batch"] {
//     %0 = input() type=f32[s0, 3]
//     %1 = transpose(%0) perm=[1, 0] from ["/Transpose"]
//     inputs("x" %0) outputs("y" %1)
//   }
#pragma once

#include <functional>

#include "ir/graph.h"

namespace fusible {

struct GraphText {
  std::string text;
  /// What `#0`, `#1`, ... stand for.
  std::vector<Tensor> tensors{};
};

GraphText print_graph(const Graph& graph);

/// Reads the attributes of the op with this name.
using OpReader = std::function<Op(std::string_view name, TextReader& reader)>;

Graph parse_graph(const GraphText& text, const OpReader& read_op);

}  // namespace fusible
