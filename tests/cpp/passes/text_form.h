// Graphs from text, and regions as text.
#pragma once

#include <string>

#include "ir/graph.h"
#include "passes/region.h"

namespace fusible {

/// Parses the body of a graph with two symbols. `#0` is f32[] 0, `#1` is f32[] 1, and `#2` is f32[8, 8] of ±3.
/// `TANH`, `ADD` and `TIMES` stand for the programs of float32 maps.
Graph graph_of(std::string body);

/// A line for each region: its anchor, and the buffers that it reads and stores, such as "product in0 w -> t".
/// A buffer is an input, an output, a `w`eight, `d`erived or `t`emporary. One that is not float32 has its type after a
/// colon.
std::vector<std::string> outline(const FusedModel& model);

}  // namespace fusible
