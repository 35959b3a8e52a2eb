#pragma once

#include "fusible/definition.h"
#include "onnx/model.h"

namespace fusible::onnx {

/// The result points into `definition`.
Model to_model(const Definition& definition);

}  // namespace fusible::onnx
