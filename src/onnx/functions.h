// Functions that a model defines for itself.
#pragma once

#include "onnx/model.h"

namespace fusible::onnx {

/// The function that a node calls, or null.
const ModelFunction* find_function(const Model& model, const ModelNode& node);

/// With each call of a function written out, but without doing so. It stops counting a little above the limit.
int64_t count_inlined_nodes(const Model& model);

/// The function's body with the caller's attributes, and without the inputs that the caller leaves out.
ModelGraph specialize(const ModelFunction& function, const ModelNode& caller);

}  // namespace fusible::onnx
