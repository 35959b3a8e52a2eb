#pragma once

#include "onnxruntime/part.h"

namespace fusible::ort {

/// As few parts as can be, with the nodes that fusible can run. `warn` hears why each of the others is left out.
std::vector<Part> partition(const Ort::ConstGraph& graph, const std::function<void(std::string_view)>& warn);

}  // namespace fusible::ort
