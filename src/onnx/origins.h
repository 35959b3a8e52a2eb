#pragma once

#include "ir/graph.h"
#include "ir/origins.h"
#include "onnx/model.h"

namespace fusible::onnx {

/// `imported` is what the import made of the model.
Origins find_origins(const Model& model, const Graph& imported);

}  // namespace fusible::onnx
