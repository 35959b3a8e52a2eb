#pragma once

#include "fusible/inspect.h"
#include "onnxruntime/api.h"

namespace fusible::ort {

/// Nodes of one of ONNX Runtime's graphs that run as one engine.
struct Part {
  Nodes nodes;
  /// What they read from outside, without constants, and what is read there.
  Values inputs{}, outputs{};
};

/// Finds the inputs and outputs.
Part make_part(Nodes nodes);

/// Its inputs, and what its subgraphs take from outside.
Values values_read_by(const Ort::ConstNode& node);

/// With a copy of the weights. Refuses what fusible cannot run.
ModelInfo import_part(const Ort::ConstGraph& graph, const Part& part, const Options& options = {});

/// Shares the value's memory.
Tensor borrow(const Ort::ConstValue& value);

}  // namespace fusible::ort
