// Functions that a model defines for itself.
#pragma once

#include "onnx/model.h"

namespace fusible::onnx {

/// The function that a node calls, or null.
const ModelFunction* find_function(const Model& model, const ModelNode& node);

/// The function's body with the caller's attributes, and without the inputs that the caller leaves out.
ModelGraph specialize(const ModelFunction& function, const ModelNode& caller);

}  // namespace fusible::onnx
